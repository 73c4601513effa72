import json
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import dusknet
from dusknet.export import onnx_file as export
from dusknet.layers.decoder import Decoder

from support import Case, assert_close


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
    assert (json.loads(metadata["names"]), metadata["resize"]) == (dusknet.load("net.weights").names, "letterbox")
    assert [(output.name, output.shape) for output in session.get_outputs()] == [("layer_4", ["batch", 14, 12, 16])]


def test_an_export_that_disagrees_is_not_put_in_place(run, monkeypatch):
    Path("m.onnx").write_text("earlier")
    monkeypatch.setitem(sys.modules[export.to_onnx.__module__]._SLOPES, "leaky", 0.2)
    assert "differs" in run("export m.onnx --weights net.weights", expect=1).err
    assert Path("m.onnx").read_text() == "earlier"


def test_export_replaces_only_its_own_file_and_writes_only_onnx(run):
    run("export m.onnx --weights net.weights")
    run("export m.onnx --weights net.weights --raw")
    onnx.save(onnx.ModelProto(producer_name="pytorch"), "other.onnx")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "choose another name" in run("export other.onnx --weights net.weights", expect=1).err
    for name in ("net.tflite", "net.engine", "net.weights"):
        assert run(f"export {name} --weights net.weights", expect=1).err.endswith("name it net.onnx\n")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
