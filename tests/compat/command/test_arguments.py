"""The command lines of AlexeyAB's and hank-ai's forks."""

import random
import re
from pathlib import Path

import pytest
from PIL import Image

import dusknet
from dusknet.compat.command.arguments import SWITCHES, VALUED, Arguments

MODEL = "obj.data net.cfg net.weights"


def test_flags_go_anywhere_and_lines_are_darknets(darknet):
    lines = darknet(f"-thresh 0.3\r detector -ext_output test {MODEL} 7_cat.png -dont_show\r").out.splitlines()
    assert lines[0] == " Detection layer: 4 - type = 28 "
    assert re.fullmatch(r"7_cat.png: Predicted in \d+\.\d{6} milli-seconds.", lines[1])
    pattern = r"(cat|dog): (\d+)%\t\(left_x: ([ \d-]{4})   top_y: [ \d-]{4}   width: [ \d]{4}   height: [ \d]{4}\)"
    rows = [re.fullmatch(pattern, line).groups() for line in lines[2:]]
    assert len(rows) == len(dusknet.load("net.weights").detect("7_cat.png", 0.3)) > 1
    assert [int(row[2]) for row in rows] == sorted(int(row[2]) for row in rows)
    assert Image.open("predictions.jpg").size == (80, 60)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"detector train {MODEL} -gpu 0", "did you mean -gpus"),
        (f"detector train {MODEL} -clean", "did you mean -clear"),
        (f"detector test {MODEL} -thresh", "needs a number"),
        (f"detector demo {MODEL} -http_post_host 127.0.0.1", "-http_post_host is not supported"),
        (f"detector tset {MODEL}", "did you mean detector test"),
        ("detector map obj.data", "usage: darknet detector map DATA CFG WEIGHTS"),
        ("partial net.cfg net.weights net.weights 2", "this is an input"),
        ("detector calc_anchors obj.data -width 0", "-width needs a whole number, 1 or more"),
        (f"detector test {MODEL} -thresh 25", "from 0 to 1"),
        (f"detector map {MODEL} -iou_thresh nan", "from 0 to 1"),
        (f"detector map {MODEL} -points 1", "0, 11 or 101"),
        (f"detector test {MODEL} -out -dont_show", "-out needs a path"),
        (f"detector test {MODEL} -gpus all", "as in 0,1"),
        (f"detector test {MODEL} -skip_classes cat", "2,5-8"),
        (f"detector train {MODEL} -map=0", "takes no value"),
        (f"classifier predict {MODEL} 7_cat.png", "use darknet detector test"),
        ("partial net.cfg net.weights out many", "not a number of layers"),
        ("speed net.cfg 0", "not a number of runs"),
        ("nightmare net.cfg", "see darknet help"),
    ],
)
def test_mistakes_get_one_line(darknet, line, message):
    (complaint,) = darknet(line, 1).err.splitlines()
    assert message in complaint


@pytest.mark.parametrize(
    "line",
    [
        "detector -dontshow -verbose test net.cfg obj.data net.weights 7_cat.png --threshold 0.3",
        "--no-show --NoColor detector test 7_cat.png net.weights net.cfg obj.data --thresh=0.3 -nms 0.45 -gpus 0",
    ],
)
def test_the_spellings_and_file_order_of_hank_ais_fork(darknet, line):
    expected = darknet(f"detector test {MODEL} 7_cat.png -dont_show -thresh 0.3")
    result = darknet(line)
    assert (result.out.splitlines()[2:], result.err) == (expected.out.splitlines()[2:], "")


def test_version_and_help(darknet):
    assert dusknet.__version__ in darknet("version").out == darknet("--version").out
    assert "darknet partial CFG WEIGHTS OUT N" in darknet("help").out == darknet("").out == darknet("detector -h").out


@pytest.mark.parametrize(
    "line",
    [
        "ADDRESS",
        "detector ADDRESS",
        "detector demo obj.data net.cfg ADDRESS",
        f"detector demo {MODEL} --url=ADDRESS",
        f"detector demo {MODEL} -ADDRESS",
        f"detector demo {MODEL} -c ADDRESS",
        f"detector demo {MODEL} -out_filename ADDRESS",
        f"detector test {MODEL} -gpus ADDRESS",
        f"detector test {MODEL} ADDRESS -log output.log",
        f"detector test {MODEL} -log output.log -out r.json",
    ],
)
def test_no_message_or_file_has_a_password(darknet, line):
    address = "rtsp://admin:hunter2@127.0.0.1:9/live"
    result = darknet(line.replace("ADDRESS", address), 1, address)
    files = "".join(path.name + path.read_text("latin-1") for path in Path().iterdir())
    assert "hunter2" not in result.out + result.err + files


def test_the_remedy_for_names_in_another_encoding_works(darknet):
    Path("obj.names").write_text("café\nthé", "cp1252")
    assert "--encoding" in darknet(f"detector test {MODEL} 7_cat.png", 1).err
    assert "é: " in darknet(f"detector test {MODEL} 7_cat.png --encoding windows-1252").out


def test_any_words_are_parsed_or_refused_in_one_line():
    flags = [f"-{flag}" for flag in (*SWITCHES, *VALUED)]
    values = ["0", "1", "-1", "0.5", "nan", "1e999", "9" * 5000, "2-", "1,2", "", "=", "-", "~", "é", "\udcff", "a:b@c"]
    draw, parsed, messages = random.Random(0), 0, []
    for _ in range(2000):
        words = [draw.choice(flags), draw.choice(values), draw.choice(flags) + draw.choice("=\r") + draw.choice(values)]
        try:
            parsed += bool(Arguments(words))
        except dusknet.DusknetError as error:
            messages.append(str(error))
    assert parsed > 50
    assert all(len(message.splitlines()) == 1 for message in messages)
