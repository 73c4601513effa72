"""Net and its layers against OpenCV 4's."""

import cv2
import pytest

import dusknet
from dusknet.compat import dnn

from support import Case, architecture, assert_close, noise, photo, write_detector, write_model

needs_opencv4 = pytest.mark.skipif(not cv2.__version__.startswith("4."), reason="needs OpenCV 4 to compare with")


@needs_opencv4
@pytest.mark.parametrize(
    "name",
    ["heads/yolo_new_coords", "heads/yolo_scale_x_y", "heads/region_softmax",
     "[convolutional] filters=2 size=1 activation=leaky [connected] output=5 activation=linear",
     "layers/softmax_classifier_with_cost",
     "shortcut/act_leaky", "route/groups2_id1", "layers/dropout"],
)  # fmt: skip
@pytest.mark.parametrize("batch", [1, 2])
def test_nets_are_opencvs(name, batch, tmp_path):
    cfg, weights = write_model(tmp_path, name) if name[0] == "[" else (Case(name).cfg, Case(name).weights)
    x, results = noise(batch, *architecture(cfg).input_shape()), []
    nets = [module.readNet(str(weights), str(cfg)) for module in (dnn, cv2.dnn)]
    assert nets[0].getLayerNames() == nets[1].getLayerNames()
    assert nets[0].getUnconnectedOutLayers().tolist() == nets[1].getUnconnectedOutLayers().tolist()
    for index in range(len(nets[1].getLayerNames()) + 1):
        ours, theirs = (
            (layer.name, layer.type, layer.outputNameToIndex("im_info"))
            for layer in (net.getLayer(index) for net in nets)
        )
        assert ours == theirs
    for net in nets:
        net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(dnn.DNN_TARGET_CPU)
        net.setInput(x)
        results.append([*net.forward(net.getUnconnectedOutLayersNames()), net.forward()])
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)


def test_many_sizes_in_turn_are_each_compiled_once(tmp_path, monkeypatch):
    net, made = dnn.readNetFromDarknet(*write_model(tmp_path, "[maxpool] size=1 [conv] filters=1")), []
    monkeypatch.setattr(dnn.net, "Model", lambda *given, make=dnn.net.Model: made.append(given) or make(*given))
    for height in [*range(1, 10)] * 2:
        net.setInput(noise(1, 3, height, 4))
        assert net.forward().shape == (1, 1, height, 4)
    assert len(made) == 9


def test_a_blob_may_be_refilled_after_it_is_set(tmp_path):
    net, blob = dnn.readNetFromDarknet(*write_detector(tmp_path)), noise(1, 3, 48, 64)
    net.setInput(blob)
    expected = net.forward()
    blob[:] = 0
    assert_close(net.forward(), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.forward(), "call setInput"),
        (lambda net: net.forward("yolo4"), "did you mean yolo_4"),
        (lambda net: net.forward("conv_0"), "fused"),
        (lambda net: net.getLayer(99), "no layer 99"),
        (lambda net: net.setInput(photo()), "blobFromImage"),
        (lambda net: dnn.DetectionModel(net).detect(None), "was the picture read"),
        (lambda net: dnn.DetectionModel(net).setOutputNames(["conv_3"]).detect(photo()), "heads"),
        (lambda net: dnn.NMSBoxes([], [], 0.3, 0.4, eta=0.9), "eta"),
        (lambda net: dnn.Layer("local_3").type, "no type"),
        (lambda net: dnn.readNet("model.onnx"), "only Darknet's"),
    ],
)
def test_mistakes_are_named(call, message, tmp_path):
    with pytest.raises(dusknet.DusknetError, match=message):
        call(dnn.readNetFromDarknet(*write_detector(tmp_path)))
