import ast
import json

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import dusknet
from dusknet import DusknetError
from dusknet.layers.decoder import Decoder

from support import SHARED, Case, assert_close, needs_shared, photo, real_model, write_detector, write_model

UNEQUAL_HEADS = """
    [conv] filters=8 size=3 stride=8 pad=1 activation=leaky
    [conv] filters=6 activation=linear [yolo] classes=1 num=1 anchors=20,16 [route] layers=0
    [conv] filters=16 activation=linear [yolo] classes=3 num=2 anchors=8,10,20,16 nms_kind=greedynms
"""


def session_of(model, folder, **options):
    return onnxruntime.InferenceSession(model.export(folder / "m.onnx", **options).path)


def as_input(*pictures):
    return np.stack(pictures).transpose(0, 3, 1, 2).astype(np.float32) / 255


def assert_finished_boxes(got, found):
    assert len(found)
    assert_close(got[: len(found), :4], found.xyxy)
    assert_close(got[: len(found), 4], found.confidence)
    assert got[: len(found), 5].tolist() == found.class_id.tolist()
    assert not got[len(found) :].any()


@pytest.mark.parametrize(
    "name", ["yolo_two_scales", "yolo_new_coords", "gaussian_yolo", "region_tree", "detection_sqrt"]
)
def test_heads_gives_decoded_boxes_at_any_batch(tmp_path, name):
    case = Case(f"heads/{name}")
    session = session_of(model := dusknet.load(case.cfg, case.weights), tmp_path)
    assert session.get_inputs()[0].shape[0] == "batch"
    for (index, head), output in zip(model.architecture.heads.items(), model.forward(case.input), strict=True):
        boxes, scores = session.run([f"boxes_{index}", f"scores_{index}"], {"input": case.input})
        rows = Decoder(head, (-1, *output.shape[1:]), case.input.shape)(output[1], -np.inf)
        assert_close(boxes[1], rows.boxes)
        assert_close(scores[1], rows.scores)


def test_yolo_has_detects_boxes_in_pixels(tmp_path):
    model = dusknet.load(*write_model(tmp_path, UNEQUAL_HEADS, width=64, height=48))
    picture = photo(64, 48)
    (output,) = session_of(model, tmp_path, layout="yolo").run(["output0"], {"images": as_input(picture)})
    assert output.shape == (1, 4 + 3, 8 * 6 * 3)
    class_id, row = np.nonzero(output[0, 4:] > 0.25)
    order = np.argsort(-output[0, 4 + class_id, row])
    found = model.detect(picture, nms=0)
    assert class_id[order].tolist() == found.class_id.tolist() != []
    assert_close(output[0, :4, row[order]], found.relative * [64, 48, 64, 48])
    assert_close(output[0, 4 + class_id, row][order], found.confidence)


def test_nms_has_detects_boxes_for_each_picture(tmp_path):
    model = dusknet.load(*write_model(tmp_path, UNEQUAL_HEADS, width=64, height=48))
    pictures = [photo(64, 48, seed) for seed in range(2)]
    session = session_of(model, tmp_path, layout="nms", threshold=0.27, nms=0.2, batch=2)
    assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([2, 3, 48, 64], [2, 300, 6])
    for got, picture in zip(session.run(None, {"images": as_input(*pictures)})[0], pictures, strict=True):
        assert_finished_boxes(got, model.detect(picture, 0.27, 0.2, clip=False))


@needs_shared
def test_nms_on_photographs(tmp_path):
    session = session_of(model := real_model("yolo-fastest-1.1"), tmp_path, layout="nms")
    for file in sorted((SHARED / "data/coco80/images").glob("*.jpg"))[:3]:
        picture = np.asarray(Image.open(file).convert("RGB").resize(model.size))
        assert_finished_boxes(session.run(None, {"images": as_input(picture)})[0][0], model.detect(picture, clip=False))


@pytest.mark.parametrize("layout", ["heads", "yolo", "nms"])
def test_the_metadata_keeps_any_names(tmp_path, layout):
    names = ['it\'s "猫"\\', "\U0001f415"]
    model = dusknet.load(*write_detector(tmp_path), names, letterbox=True)
    metadata = session_of(model, tmp_path, layout=layout).get_modelmeta().custom_metadata_map
    assert metadata["resize"] == "letterbox"
    if layout == "heads":
        assert json.loads(metadata["names"]) == names
        return
    literals = [ast.literal_eval(metadata[key]) for key in ("names", "imgsz", "stride", "batch", "channels", "args")]
    assert literals == [dict(enumerate(names)), [48, 64], 16, 1, 3, {"dynamic": False, "nms": layout == "nms"}]


@pytest.mark.parametrize("layout", ["yolo", "nms"])
def test_a_tree_and_a_classifier_have_only_the_default_layout(tmp_path, layout):
    tree = Case("heads/region_tree")
    for files in ((tree.cfg, tree.weights), write_model(tmp_path, "[conv] filters=3 [avgpool] [softmax]")):
        with pytest.raises(DusknetError, match="its only layout is heads"):
            dusknet.load(*files).export(tmp_path / "m.onnx", layout=layout)
