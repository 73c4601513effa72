"""darknet.py's functions against dusknet's own results, and cv2.dnn's against OpenCV 4's."""

import ctypes
import subprocess
import sys

import cv2
import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet.compat import darknet, dnn

from support import SHARED, Case, architecture, assert_close, needs_shared, noise, photo, write_detector, write_model

needs_opencv4 = pytest.mark.skipif(not cv2.__version__.startswith("4."), reason="needs OpenCV 4 to compare with")


@pytest.fixture
def files(tmp_path):
    cfg, weights = write_detector(tmp_path)
    (tmp_path / "çat.names").write_text("çat\ndog\n", "utf-8")
    (tmp_path / "obj.data").write_text("classes=2\nnames=çat.names", "utf-8")
    return str(cfg), str(tmp_path / "obj.data"), str(weights)


def rows_of(found, size):
    return sorted(zip(found.labels, found.confidence.tolist(), (found.relative * (size * 2)).tolist(), strict=True))


def assert_same(got, expected, percent=False):
    assert len(expected) > 3
    for (name, score, _box), (label, confidence, _place) in zip(
        sorted((n, float(s), b) for n, s, b in got), expected, strict=True
    ):
        assert (name.decode() if isinstance(name, bytes) else name) == label
        assert score == pytest.approx(100 * confidence if percent else confidence, abs=0.006 if percent else 1e-5)
    assert_close(sorted(box for _, _, box in got), sorted(box for _, _, box in expected))


def test_the_usual_script(files, capsys):
    network, names, colours = darknet.load_network(*files)
    assert (darknet.network_width(network), darknet.network_height(network), names) == (64, 48, ["çat", "dog"])
    pixels, image = photo(64, 48), darknet.make_image(64, 48, 3)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    found = darknet.detect_image(network, names, image, thresh=0.25)
    darknet.free_image(image)
    darknet.free_image(image)
    assert all(isinstance(confidence, str) for _, confidence, _ in found)
    assert_same(found, rows_of(dusknet.load(files[0], files[2], names).detect(pixels), (64, 48)), percent=True)
    assert darknet.draw_boxes(found, pixels, colours) is pixels
    assert (pixels != photo(64, 48)).any()
    darknet.print_detections([("dog", "87.5", (10.2, 20, 30, 40))], True)
    assert (
        capsys.readouterr().out == "\nObjects:\ndog: 87.5%    (left_x: 10   top_y:  20   width:   30   height:  40)\n"
    )
    with pytest.raises(dusknet.DusknetError, match="resize it first"):
        darknet.copy_image_from_bytes(image, photo().tobytes())


def test_the_older_calls(files, tmp_path):
    cfg, data, weights = (name.encode() for name in files)
    network, meta = darknet.load_net_custom(cfg, weights, 0, 1), darknet.load_meta(data)
    Image.fromarray(photo()).save(tmp_path / "a.png")
    found = darknet.detect(network, meta, bytes(tmp_path / "a.png"), 0.25)
    assert found[0][1] == max(score for _, score, _ in found)
    assert_same(found, rows_of(dusknet.load(files[0], files[2], files[1]).detect(photo()), (80, 60)))

    image, count = darknet.load_image(bytes(tmp_path / "a.png"), 0, 0), ctypes.c_int(0)
    assert image.data[1] == pytest.approx(photo()[0, 1, 0] / 255)
    darknet.predict_image_letterbox(network, image)
    boxes = darknet.get_network_boxes(network, image.w, image.h, 0.25, 0.5, None, 0, ctypes.byref(count), 1)
    darknet.do_nms_sort(boxes, count.value, meta.classes, 0.45)
    by_hand = [
        (meta.names[c], boxes[i].prob[c], boxes[i].bbox)
        for i in range(count.value)
        for c in range(2)
        if boxes[i].prob[c]
    ]
    assert_same(by_hand, rows_of(dusknet.load(files[0], files[2], files[1], letterbox=True).detect(photo()), (80, 60)))


def test_batches_of_floats(files):
    network, names, _ = darknet.load_network(*files, batch_size=2)
    pictures = [photo(64, 48, seed) for seed in range(2)]
    x = np.ascontiguousarray(np.transpose(pictures, (0, 3, 1, 2)), np.float32) / 255
    image = darknet.IMAGE(64, 48, 3, x.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    for picture, (count, boxes) in zip(
        pictures, darknet.network_predict_batch(network, image, 2, 64, 48, 0.25, 0.5, None, 0, 0), strict=True
    ):
        assert_same(
            darknet.remove_negatives(boxes, names, count),
            rows_of(dusknet.load(files[0], files[2], names).detect(picture, nms=0), (64, 48)),
        )


@pytest.mark.parametrize("seed", range(12))
def test_blobs_are_opencvs(seed):
    random = np.random.default_rng(seed)
    size, image = tuple(random.integers(8, 90, 2).tolist()), photo(*random.integers(2, 200, 2), seed)
    image = [image, image[..., 0], image.astype(np.float32), image][seed % 4]
    options = {"mean": (10, 20, 30) if seed % 3 == 0 else 0, "swapRB": seed % 2 == 1, "crop": seed > 7}
    got, expected = (module.blobFromImages([image, image[::-1]], 1 / 255, size, **options) for module in (dnn, cv2.dnn))
    assert got.shape == expected.shape
    # Where OpenCV has vector code, it rounds a few pixels the other way than where it has none.
    assert np.abs(got - expected).max() < 1.01 / 255
    assert (np.abs(got - expected) > 1e-4).mean() < 0.02


def test_nms_boxes_is_opencvs():
    boxes, scores = (noise(300, 4) * 100).astype(int).tolist(), noise(300, seed=1).tolist()
    for options in ({}, {"top_k": 20}):
        assert (
            dnn.NMSBoxes(boxes, scores, 0.3, 0.4, **options).tolist()
            == cv2.dnn.NMSBoxes(boxes, scores, 0.3, 0.4, **options).tolist()
        )
    far = (noise(300, 4) * 4 + (5e6, 4e6, 0, 0)).tolist()
    assert dnn.NMSBoxes(far, scores, 0.3, 0.4).tolist() == cv2.dnn.NMSBoxes(far, scores, 0.3, 0.4).tolist()
    ties = [[0, 0, 20, 1], [0, 0, 9, 1], [0, 0, 10, 1]]
    assert dnn.NMSBoxes(ties, [0.9, 0.8, 0.7], 0.3, 0.45).tolist() == [0, 1]
    assert dnn.NMSBoxes([], [], 0.3, 0.4) == dnn.NMSBoxes(boxes, scores, 1, 0.4) == ()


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
    for net in nets:
        net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
        net.setPreferableTarget(dnn.DNN_TARGET_CPU)
        net.setInput(x)
        results.append([*net.forward(net.getUnconnectedOutLayersNames()), net.forward()])
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected)


@needs_opencv4
@needs_shared
@pytest.mark.parametrize(("size", "nms"), [((320, 320), 0.4), ((416, 256), 0)])
def test_detection_model_is_opencvs_on_photographs(size, nms):
    stem = SHARED / "models" / "yolo-fastest-1.1"
    models = [module.DetectionModel(module.readNet(f"{stem}.cfg", f"{stem}.weights")) for module in (dnn, cv2.dnn)]
    same = total = 0
    for path in sorted((SHARED / "data/coco80/images").iterdir())[:20]:
        results = []
        for model in models:
            model.setInputParams(size=size, scale=1 / 255, swapRB=True)
            results.append(np.column_stack(model.detect(cv2.imread(str(path)), 0.3, nms)).reshape(-1, 6))
        total += max(map(len, results))
        same += sum((abs(ours - theirs) <= [0, 1e-4, 1, 1, 1, 1]).all() for ours, theirs in zip(*results, strict=False))
    assert same >= 0.99 * total > 50


def run_script(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True).stdout


def test_install_redirects_darknet_models_only_and_opencv_is_not_needed(files):
    detect = """
model.setInputParams(size=(96, 64), scale=1 / 255)
print(model.detect(numpy.full((50, 70, 3), 99, "uint8"), 0.25, 0.4)[2].tolist())
"""
    installed = """
import sys, cv2, numpy
from dusknet.compat import dnn
dnn.install()
dnn.install()
assert isinstance(cv2.dnn.readNetFromDarknet(sys.argv[1], sys.argv[2]), dnn.Net)
try:
    cv2.dnn.readNet("missing.onnx")
except cv2.error:
    model = cv2.dnn_DetectionModel(cv2.dnn.readNet(sys.argv[2], sys.argv[1]))
"""
    alone = """
import sys, numpy
sys.modules["cv2"] = None
from dusknet.compat import dnn
model = dnn.DetectionModel(sys.argv[1], sys.argv[2])
"""
    boxes = run_script(alone + detect, files[0], files[2])
    assert boxes.startswith("[[")
    assert run_script(installed + detect, files[0], files[2]) == boxes


def test_to_supervision(files):
    pytest.importorskip("supervision")
    found = dusknet.load(files[0], files[2], files[1]).detect(photo())
    converted = found.to_supervision()
    assert (converted.xyxy == found.xyxy).all()
    assert converted["class_name"].tolist() == found.labels
    assert len(found[:0].to_supervision()) == 0


def test_a_tree_model_detects_at_the_default_hier_threshold_only():
    case = Case("heads/region_tree")
    network, image = darknet.load_net(case.cfg, case.weights), darknet.make_image(20, 12, 3)
    pixels = photo(20, 12)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    found = darknet.detect_image(network, network.model.names, image, thresh=0.1, nms=0)
    assert len(found) == len(network.model.detect(pixels, 0.1, nms=0)) > 0
    with pytest.raises(dusknet.DusknetError, match="hier"):
        darknet.detect_image(network, network.model.names, image, hier_thresh=0.7)
