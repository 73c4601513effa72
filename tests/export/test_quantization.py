import onnx
import onnxruntime
import pytest
from onnx.numpy_helper import to_array

import dusknet
from dusknet import DusknetError, DusknetWarning
from dusknet.export import quantization

from support import SHARED, assert_close, needs_shared, noise, real_model, write_model

BODY = """
    [conv] filters=16 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky
    [conv] filters=16 size=3 groups=16 pad=1 activation=leaky [maxpool] stride=2 [conv] filters=16 activation=leaky
    [route] layers=-1,-2 [conv] filters=16 activation=leaky
"""
YOLO, CLASSIFIER = (
    "[conv] filters=14 activation=linear [yolo] classes=2 num=2 anchors=14,14,20,16",
    "[conv] filters=2 activation=linear [avgpool] [softmax]",
)


def load(body):
    return dusknet.load(*write_model(".", body, width=64, height=48), ["red", "blue"])


def test_heads_groups_and_concats_stay_in_float_and_the_rest_is_symmetric(data, capfd, caplog):
    model, x = load(BODY + YOLO), noise(2, 3, 48, 64) * 0.5
    exported = model.export("q.onnx", layout="yolo", int8=data, batch=2)
    proto = onnx.load("q.onnx")
    dequantized = {node.output[0]: node for node in proto.graph.node if node.op_type == "DequantizeLinear"}
    inputs = [[name in dequantized for name in node.input] for node in proto.graph.node if node.op_type == "Conv"]
    assert inputs == [[True, True, False], [False] * 3] * 2 + [[False] * 3]
    constants = {constant.name: to_array(constant) for constant in proto.graph.initializer}
    zero_points = [constants[node.input[2]] for node in dequantized.values()]
    assert all(point.dtype == "int8" and not point.any() for point in zero_points)
    assert ([y.name for y in proto.graph.output], proto.producer_name) == (["output0"], "dusknet")

    model.export("f.onnx", layout="yolo", batch=2)
    assert onnx.load("f.onnx").metadata_props == proto.metadata_props
    (got,), (wanted,) = (onnxruntime.InferenceSession(f).run(None, {"images": x}) for f in ("q.onnx", "f.onnx"))
    assert_close(got[:, 4:], wanted[:, 4:], 0.05)
    assert exported.before.map50 == pytest.approx(dusknet.evaluate(model, data).map50, abs=1e-3)
    assert (*capfd.readouterr(), caplog.text) == ("", "", "")


def test_a_classifier_is_calibrated_on_a_spread_of_train_and_scored_on_valid(data, monkeypatch):
    monkeypatch.setattr(quantization, "CALIBRATION_PICTURES", 20)
    model, calls = load(BODY + CLASSIFIER), []
    exported = model.export("q.onnx", int8=data, progress=lambda done, total: calls.append((done, total)))
    assert [total for done, total in calls if done == total] == [12, 16, 12]
    assert exported.before.top1 == dusknet.evaluate(model, data).top1


def test_a_network_with_nothing_to_quantize(data):
    with pytest.raises(DusknetError, match="int8 needs convolutions"):
        load(YOLO).export("q.onnx", int8=data)


@needs_shared
def test_the_scores_after_are_the_quantized_files_and_a_large_loss_warns(tmp_path, monkeypatch):
    coco = SHARED / "data/coco80"
    (tmp_path / "few.txt").write_text("\n".join(map(str, sorted(coco.glob("images/*.jpg"))[:12])))
    (tmp_path / "few.data").write_text(f"classes=80\nvalid={tmp_path / 'few.txt'}\nnames={coco / 'coco.names'}\n")
    monkeypatch.setattr(quantization._Calibration, "get_next", dark_picture())
    with pytest.warns(DusknetWarning, match="int8 costs this model"):
        exported = real_model("yolo-fastest-1.1").export(tmp_path / "q.onnx", int8=tmp_path / "few.data")
    assert exported.after.map50 < exported.before.map50 / 2


def dark_picture():
    """A `get_next` whose one input gives ranges that clip real pictures."""
    inputs = iter([{"input": noise(1, 3, 320, 320) * 0.01}])
    return lambda _: next(inputs, None)


@needs_shared
@pytest.mark.slow
def test_yolov4_tiny_loses_at_most_a_point(tmp_path):
    exported = real_model("yolov4-tiny").export(tmp_path / "q.onnx", int8=SHARED / "data/coco80/coco80.data")
    assert exported.after.map50 >= exported.before.map50 - 0.01 > 0.46
