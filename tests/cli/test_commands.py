"""The `dusknet` command, as typed."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import dusknet
from dusknet import cli
from dusknet.cli import annotated as album
from dusknet.export import onnx_file as export
from dusknet.layers.decoder import Decoder

from support import Case, assert_close, photo, run_dusknet, write_detector, write_model

NAMES = ['[bold]"猫"\\', "dog\x1b[2J"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs in a folder with net.cfg, net.weights, net.names, a.png and b.png."""
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path)
    Path("net.names").write_text("\n".join(NAMES), encoding="utf-8")
    for seed, name in enumerate(["a.png", "b.png"]):
        Image.fromarray(photo(seed=seed)).save(name)

    def run(line, expect=0):
        assert cli.run(line.split()) == expect, capsys.readouterr().err
        return capsys.readouterr()

    return run


def test_detect_draws_and_says_where(run):
    out = run("detect a.png --weights net.weights").out
    assert NAMES[0] in out
    assert "\x1b" not in out
    assert out.endswith(f"Annotated: {Path('predictions/a.png')}\n")
    assert Image.open("predictions/a.png").size == (80, 60)


def test_json_is_darknets_and_a_bad_picture_spoils_only_itself(run):
    Path("bad.jpg").write_text("not a picture")
    result = run("detect a.png bad.jpg gone.jpg b.png --weights net.weights --json r.json", expect=1)
    assert [line.split(":")[1].strip() for line in result.err.splitlines()] == ["bad.jpg", "gone.jpg"]
    first, second = json.loads(Path("r.json").read_text())
    assert (first["frame_id"], first["filename"], second["frame_id"], second["filename"]) == (1, "a.png", 4, "b.png")
    found = dusknet.load("net.weights").detect("a.png")
    box = dict(zip(["center_x", "center_y", "width", "height"], found.relative[0], strict=True))
    assert len(first["objects"]) == len(found)
    assert first["objects"][0] == {
        "class_id": found.class_id[0],
        "name": NAMES[found.class_id[0]],
        "relative_coordinates": pytest.approx(box, abs=1e-6),
        "confidence": pytest.approx(found.confidence[0], abs=1e-6),
    }
    assert not Path("predictions").exists()
    assert json.loads(run("detect a.png --weights net.weights --json -").out) == [first]


def test_the_first_picture_that_cannot_be_saved_ends_the_run_and_spoils_no_other(run, monkeypatch):
    def save(picture, path, real=album.save_picture):
        if path.stem >= "3":
            raise dusknet.DusknetError(f"{path.name}: the disk is full")
        time.sleep(0.05)
        real(picture, path)

    monkeypatch.setattr(album, "save_picture", save)
    Path("in").mkdir()
    for seed in range(9):
        Image.fromarray(photo(seed=seed)).save(f"in/{seed}.png")
    (line,) = run("detect in --weights net.weights --threads 3", expect=1).err.splitlines()
    assert "3.png: the disk is full" in line
    assert sorted(path.name for path in Path("predictions").iterdir()) == ["0.png", "1.png", "2.png"]
    model = dusknet.load("net.weights")
    assert all(
        np.array_equal(Image.open(f"predictions/{seed}.png"), model.detect(photo(seed=seed)).draw(photo(seed=seed)))
        for seed in range(3)
    )


def test_outputs_overwrite_neither_inputs_nor_one_another_nor_other_files(run):
    Path("sub").mkdir()
    Path("b.png").rename("sub/a.png")
    Path("a-2.png").write_text("somebody's file")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for _ in range(2):  # the second run replaces the results of the first
        run("detect a.png sub/a.png --weights net.weights --out .")
        assert set(Path().rglob("*.*")) - set(before) == {Path("a-3.png"), Path("a-4.png")}
    before[Path("a-3.png")] = Path("a-3.png").read_bytes()
    run("detect a-3.png --weights net.weights --out .")
    for victim in ("a.png", "net.cfg", "net.weights"):
        assert "not an earlier result" in run(f"detect sub/a.png --weights net.weights --json {victim}", expect=1).err
    assert "not an earlier result" in run("export net.weights --weights net.weights", expect=1).err
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect a.png --weights gone.weights --cfg net.cfg", "gone.weights: cannot read it"),
        ("detect a.png --cfg net.cfg", "needs its weights"),
        ("detect a.png --cfg net.weights --weights net.cfg", "cfg first"),
        ("detect a.png --weights net.weights --threshold 25", "from 0 to 1"),
        ("detect a.png --weights net.weights --out b.png", "cannot make a folder"),
        ("detect a.png --weights net.weights --device cuda --engine native", "torch engine"),
        ("detect a.png --weights net.weights --device cuda:99", "PyTorch cannot use the device"),
        ("detect *.gif --weights net.weights", "no pictures"),
        ("classify a.png --weights net.weights", "use detect"),
    ],
)
def test_bad_input_gets_one_line(run, line, message):
    (complaint,) = run(line, expect=1).err.splitlines()
    assert message in complaint


def test_classify(run, tmp_path):
    write_model(tmp_path, "[conv] filters=2 [avgpool] [softmax]")
    name, share = dusknet.load("net.weights", names=["x", "y"]).classify("b.png")[0]
    Path("net.names").write_text("x\ny\n")
    assert run("classify gone.png b.png --weights net.weights --top 1", expect=1).out == f"b.png: {name} {share:.1%}\n"


def test_info_and_bench_need_no_weights(run):
    Path("net.weights").unlink()
    lines = run("info --cfg net.cfg --size 128x96").out.splitlines()
    assert lines[3].split()[-3:] == ["64x48x16", "2,320", f"{2 * 64 * 48 * 16 * 16 * 9 / 1e6:.1f}"]
    assert "5 layers, 3,054 parameters" in lines[-1]
    out = run("bench --cfg net.cfg --seconds 0.05 --batch 2").out
    assert "maxpool" in out
    assert "ms a picture" in out


@pytest.mark.parametrize(
    "name", ["yolo_two_scales", "yolo_new_coords", "gaussian_yolo", "region_tree", "detection_sqrt"]
)
def test_export_gives_decoded_boxes_at_any_batch(run, name):
    case = Case(f"heads/{name}")
    run(f"export m.onnx --cfg {case.cfg} --weights {case.weights}")
    session, model = onnxruntime.InferenceSession("m.onnx"), dusknet.load(case.cfg, case.weights)
    assert session.get_inputs()[0].shape[0] == "batch"
    assert {node.domain for node in onnx.load("m.onnx").graph.node} == {""}
    for (index, head), output in zip(model.architecture.heads.items(), model.forward(case.input), strict=True):
        boxes, scores = session.run([f"boxes_{index}", f"scores_{index}"], {"input": case.input})
        rows = Decoder(head, (-1, *output.shape[1:]), case.input.shape)(output[1], -np.inf)
        assert_close(boxes[1], rows.boxes)
        assert_close(scores[1], rows.scores)


def test_export_raw_with_names_in_the_metadata(run):
    run("export m.onnx --weights net.weights --raw --letterbox")
    session = onnxruntime.InferenceSession("m.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["names"]), metadata["resize"]) == (NAMES, "letterbox")
    assert [(output.name, output.shape) for output in session.get_outputs()] == [("layer_4", ["batch", 14, 12, 16])]


def test_an_export_that_disagrees_is_not_put_in_place(run, monkeypatch):
    Path("m.onnx").write_text("earlier")
    monkeypatch.setitem(sys.modules[export.to_onnx.__module__]._SLOPES, "leaky", 0.2)
    assert "differs" in run("export m.onnx --weights net.weights", expect=1).err
    assert Path("m.onnx").read_text() == "earlier"


def test_detection_imports_nothing_heavy_and_a_missing_extra_is_named(run):
    block = "import sys; sys.modules.update(dict.fromkeys(['torch', 'cv2', 'onnx', 'rich'])); import dusknet.__main__"

    def bare(line):
        command = [sys.executable, "-c", block, *line.split(), "--weights", "net.weights"]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert "\\u732b" in bare("detect a.png").stdout
    assert 'pip install ".[export]"' in bare("export m.onnx").stderr
    assert 'pip install ".[train]"' in bare("detect a.png --engine torch").stderr


def test_usage_errors_are_one_line():
    result = run_dusknet("detect", "a.png", "--size", "big")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
