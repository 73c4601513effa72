"""detector test, detect and classifier predict."""

import io
import json
import re
import sys
from pathlib import Path

from PIL import Image

import dusknet
from dusknet.compat import command

from support import photo, write_model

MODEL = "obj.data net.cfg net.weights"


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


def test_nms_and_skip_classes(darknet):
    def labels(flags):
        return re.findall(r"^(cat|dog):", darknet(f"detector test {MODEL} 7_cat.png {flags}").out, re.MULTILINE)

    assert len(labels("-nms 0.1")) == len(dusknet.load("net.weights").detect("7_cat.png", nms=0.1)) < len(labels(""))
    assert labels("--skip-classes=0,5-8") == ["dog"] * labels("").count("dog") != labels("")


def test_predictions_jpg_as_the_input_stays(darknet):
    Image.fromarray(photo()).save("predictions.jpg")
    before = Path("predictions.jpg").read_bytes()
    darknet(f"detector test {MODEL} predictions.jpg")
    assert Path("predictions.jpg").read_bytes() == before


def test_benchmark_layers(darknet):
    out = darknet(f"detector test {MODEL} 7_cat.png -benchmark_layers -nogpu").out
    assert re.search(r"^  0 - fw-layer - type: .+ - [\d.]+ ms$", out, re.MULTILINE)


def test_predictions_jpg_is_current_whenever_the_command_waits_for_a_path(darknet, monkeypatch):
    Image.fromarray(photo(30, 20)).save("small.png")
    sent, sizes = iter([b"7_cat.png\n", b"8_dog.png\nsmall.png\ngone.png\n7_c", b"at.png"]), []

    class Sender(io.BytesIO):
        def read1(self):
            sizes.extend(Image.open(io.BytesIO(path.read_bytes())).size for path in Path().glob("predictions.jpg"))
            return next(sent, b"")

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Sender()))
    assert command.run(f"detector test {MODEL} -dont_show".split()) == 1
    assert sizes == [(80, 60), (30, 20), (30, 20), (80, 60)]
