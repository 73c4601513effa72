import json
import re
from pathlib import Path

import onnx
import onnxruntime

import dusknet

from runs import write_data


def test_the_command_writes_what_the_method_does(run):
    run("export m.onnx --weights net.weights --layout nms --threshold 0.3 --nms 0.6 --batch 2 --half")
    dusknet.load("net.weights").export("same.onnx", layout="nms", threshold=0.3, nms=0.6, batch=2, half=True)
    assert Path("m.onnx").read_bytes() == Path("same.onnx").read_bytes()


def test_int8_prints_the_scores_before_and_after(run):
    out = run(f"export m.onnx --weights net.weights --int8 {write_data()} --names set.names").out
    assert re.fullmatch(r"Wrote m.onnx. On 12 pictures of valid, mAP50 is \S+ in float32 and \S+ in int8.\n", out)


def test_export_raw_with_names_in_the_metadata(run):
    run("export m.onnx --weights net.weights --raw --letterbox")
    session = onnxruntime.InferenceSession("m.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["names"]), metadata["resize"]) == (dusknet.load("net.weights").names, "letterbox")
    assert [(output.name, output.shape) for output in session.get_outputs()] == [("layer_4", ["batch", 14, 12, 16])]


def test_export_replaces_only_its_own_file_and_writes_only_onnx(run):
    run("export m.onnx --weights net.weights")
    run("export m.onnx --weights net.weights --raw")
    onnx.save(onnx.ModelProto(producer_name="pytorch"), "other.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "choose another name" in run("export other.onnx --weights net.weights", expect=1).err
    for name in ("net.tflite", "net.engine", "net.weights"):
        assert run(f"export {name} --weights net.weights", expect=1).err.endswith("name it net.onnx\n")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
