"""The `darknet` command: its arguments, its lines and files, and the harm that it does not copy."""

import hashlib
import io
import json
import os
import re
import sys
from pathlib import Path

import av
import pytest
from PIL import Image

import dusknet
from dusknet.compat import command

from support import DETECTOR, SHARED, needs_shared, photo, write_cfg, write_detector, write_model, write_video

MODEL = "obj.data net.cfg net.weights"


@pytest.fixture
def darknet(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path)
    for seed, name in enumerate(["7_cat.png", "8_dog.png"]):
        Image.fromarray(photo(seed=seed)).save(name)
    Path("7_cat.txt").write_text("0 0.5 0.5 0.3 0.3\n1 0.2 0.2 0.1 0.2\n")
    Path("8_dog.txt").write_text("1 0.5 0.5 0.2 0.3\n")
    Path("obj.names").write_text("cat\ndog\n")
    Path("list.txt").write_text("7_cat.png\n8_dog.png\n")
    Path("obj.data").write_text("classes=2\nnames=obj.names\ntrain=list.txt\nvalid=list.txt\nbackup=backup\n")

    def run(line, expect=0, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert command.run(line.split(" ")) == expect, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_flags_go_anywhere_and_lines_are_darknets(darknet):
    lines = darknet(f"-thresh 0.3\r detector -ext_output test {MODEL} 7_cat.png -dont_show\r").out.splitlines()
    assert lines[0] == " Detection layer: 4 - type = 28 "
    assert re.fullmatch(r"7_cat.png: Predicted in \d+\.\d{6} milli-seconds.", lines[1])
    pattern = r"(cat|dog): (\d+)%\t\(left_x: ([ \d-]{4})   top_y: [ \d-]{4}   width: [ \d]{4}   height: [ \d]{4}\)"
    rows = [re.fullmatch(pattern, line).groups() for line in lines[2:]]
    assert len(rows) == len(dusknet.load("net.weights").detect("7_cat.png", 0.3)) > 1
    assert [int(row[2]) for row in rows] == sorted(int(row[2]) for row in rows)
    assert Image.open("predictions.jpg").size == (80, 60)


def test_paths_on_stdin_and_an_unreadable_one(darknet):
    result = darknet(f"detector test {MODEL} -out r.json -dont_show", 1, "7_cat.png\r\ngone.png\r\n\r\n8_dog.png")
    assert result.out.startswith("Enter Image Path:  Detection layer")
    assert "gone.png" in result.err
    assert [(e["frame_id"], e["filename"]) for e in json.loads(Path("r.json").read_text())] == [
        (1, "7_cat.png"),
        (3, "8_dog.png"),
    ]


def test_save_labels_overwrites_nothing(darknet):
    Image.fromarray(photo()).save("new.webp")
    before = {name: Path(name).read_bytes() for name in ("7_cat.txt", "new.webp")}
    assert "7_cat.txt exists" in darknet(f"detector test {MODEL} -save_labels", stdin="7_cat.png\nnew.webp\n").err
    assert {name: Path(name).read_bytes() for name in before} == before
    assert re.match(r"[01]( -?\d\.\d{4}){4}\n", Path("new.txt").read_text())


def test_a_custom_model_never_gets_cocos_names(darknet):
    Path("cfg").mkdir()
    Path("cfg/coco.data").write_text("names=obj.names")
    assert re.search(r"^[01]: \d+%$", darknet("detect net.cfg net.weights 7_cat.png").out, re.MULTILINE)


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
        ("detector calc_anchors obj.data", "-width"),
    ],
)
def test_mistakes_get_one_line(darknet, line, message):
    (complaint,) = darknet(line, 1).err.splitlines()
    assert message in complaint


def test_map_valid_recall_and_anchors(darknet):
    out = darknet(f"detector map {MODEL} -points 101 -iou_thresh 0.3").out
    assert "unique_truth_count = 3  \n" in out
    assert re.search(r"class_id = 1, name = dog, ap = \d+\.\d\d%   \t \(TP = \d+, FP = \d+\) \n", out)
    assert re.search(
        r"30 %, used 101 Recall-points \n mean average precision \(mAP@0.30\) = 0\.\d{6}, or [\d.]+ % \n", out
    )
    darknet(f"detector valid {MODEL}")
    assert re.match(r"7_cat( \d+\.\d{6}){5}\n", Path("results/comp4_det_test_dog.txt").read_text())
    Path("obj.data").write_text(Path("obj.data").read_text() + "eval=coco")
    darknet(f"detector valid {MODEL}")
    assert {(e["image_id"], e["category_id"]) for e in json.loads(Path("results/coco_results.json").read_text())} == {
        (7, 1),
        (7, 2),
        (8, 1),
        (8, 2),
    }
    assert re.match(
        r"    0 +\d     2\tRPs/Img: [\d.]+\tIOU: [\d.]+%\tRecall:[\d.]+%\n", darknet(f"detector recall {MODEL}").err
    )
    assert (
        "counters_per_class = 1, 2"
        in darknet("detector calc_anchors obj.data -num_of_clusters 3 -width 100 -height 100 -show").out
    )
    assert Path("anchors.txt").read_text() == " 10, 20,  20, 30,  30, 30"


def test_train_resume_and_nothing_left(darknet):
    write_cfg(".", DETECTOR, 64, 48, net="batch=2 max_batches=3").rename("net.v2.cfg")
    result = darknet("detector train obj.data net.v2.cfg -map -dont_show")
    assert re.search(
        r"\n 3: [\d.]+, [\d.]+ avg loss, 0.001000 rate, [\d.]+ seconds, 6 images, 0.000000 hours left\n", result.out
    )
    assert "New best mAP!" in result.out
    assert f"Saving weights to {Path('backup/net_final.weights')}" in result.err
    assert Path("chart_net.png").exists()
    saved = {path: path.stat().st_mtime_ns for path in Path("backup").glob("*.weights")}
    assert "-clear" in darknet("detector train obj.data net.v2.cfg backup/net_final.weights").out
    assert "-overwrite" in darknet("detector train obj.data net.v2.cfg backup/net_final.weights -clear", 1).err
    assert {path: path.stat().st_mtime_ns for path in saved} == saved


def test_classifier_commands(darknet):
    write_model(".", "[conv] filters=2 [avgpool] [softmax]", net="batch=2 max_batches=2")
    assert re.search(
        r"^2, 2.000: [\d.]+, [\d.]+ avg, ", darknet("classifier train obj.data net.cfg -topk").out, re.MULTILINE
    )
    expected = dusknet.load("net.weights", names="obj.names").classify("7_cat.png")
    assert darknet(f"classifier predict {MODEL} 7_cat.png -t 2").out.splitlines()[2:] == [
        f"{n}: {p:f}" for n, p in expected
    ]
    assert darknet(f"classifier valid {MODEL}").out.splitlines()[1] == "1: top 1: 0.500000, top 1: 0.500000"


def test_rnn_ops_and_speed(darknet):
    cfg = "[net] inputs=128 time_steps=3 max_batches=2 [gru] output=4 [connected] output=128 [softmax]"
    Path("rnn.cfg").write_text(cfg.replace(" ", "\n"))
    assert "epochs" in darknet("rnn train rnn.cfg -file obj.data").err
    text = darknet("rnn generate rnn.cfg backup/rnn_final.weights -len 9 -seed hi -srand 1").out
    assert (text[:2], len(text)) == ("hi", 12)
    flops = 2 * (32 * 24 * 16 * 9 * (3 + 16) + 16 * 12 * 14 * 16)
    assert darknet("ops net.cfg").out.startswith(f"Floating Point Operations: {flops}\n")
    assert "3 evals" in darknet("speed net.cfg 3").out


@pytest.mark.parametrize(
    "flags", ["-out_filename out.avi -ext_output", "-out_filename out.mp4 -avgframes 3 -dontdraw_bbox"]
)
def test_demo(darknet, flags):
    write_video("in.mp4", [0, 0.04, 0.08])
    outputs = "-prefix still -json_file_output r.json -mjpeg_port 0 -json_port 0"
    out = darknet(f"detector demo {MODEL} in.mp4 -dont_show {outputs} {flags}").out
    assert out.count("Objects:\n") == out.count("AVG_FPS:") == len(json.loads(Path("r.json").read_text())) == 3
    with av.open(flags.split()[1]) as container:
        assert len(list(container.decode(video=0))) == 3
    assert Path("still_00000003.jpg").exists()
    assert "this is the input" in darknet(f"detector demo {MODEL} in.mp4 -dont_show -out_filename in.mp4", 1).err


def test_partial_keeps_the_first_layers(darknet):
    darknet("partial net.cfg net.weights net.conv.1 1")
    assert Path("net.conv.1").read_bytes() == Path("net.weights").read_bytes()[: 20 + 4 * 16 * (4 + 27)]


@needs_shared
@pytest.mark.skipif("YOLOV4_TINY_WEIGHTS" not in os.environ, reason="set YOLOV4_TINY_WEIGHTS to yolov4-tiny.weights")
def test_partial_gives_the_c_programs_bytes(darknet):
    darknet(f"partial {SHARED / 'cfg/yolov4-tiny.cfg'} {os.environ['YOLOV4_TINY_WEIGHTS']} cut 29")
    assert (
        hashlib.sha256(Path("cut").read_bytes()).hexdigest()
        == "3c794b8420b12ed2a609daa71d075880e7bd152671323f5eb3e8d9e57e31785b"
    )
