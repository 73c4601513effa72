"""darknet.py's functions against dusknet's own results."""

import ctypes

import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet.compat import darknet

from support import Case, assert_close, photo, write_detector, write_model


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


def test_a_tree_model_detects_at_the_default_hier_threshold_only():
    case = Case("heads/region_tree")
    network, image = darknet.load_net(case.cfg, case.weights), darknet.make_image(20, 12, 3)
    pixels = photo(20, 12)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    found = darknet.detect_image(network, network.model.names, image, thresh=0.1, nms=0)
    assert len(found) == len(network.model.detect(pixels, 0.1, nms=0)) > 0
    with pytest.raises(dusknet.DusknetError, match="hier"):
        darknet.detect_image(network, network.model.names, image, hier_thresh=0.7)


def test_the_calls_of_hank_ais_fork(files, capsys):
    darknet.set_verbose(True)
    darknet.show_version_info()
    assert darknet.version_short() == darknet.version_string() == dusknet.__version__.encode()
    assert dusknet.__version__ in capsys.readouterr().out
    network, places = darknet.load_network(*files), [darknet.c_int() for _ in range(3)]
    assert darknet.network_dimensions(network, places[0], darknet.byref(places[1]), darknet.pointer(places[2])) == (
        64,
        48,
        3,
    )
    assert [place.value for place in places] == [64, 48, 3]
    assert darknet.class_colors(["dog"]) == {"dog": (0x06, 0xD8, 0x0E)}  # the start of its MD5


def test_skipped_classes(files, tmp_path):
    Image.fromarray(photo()).save(tmp_path / "a.png")
    network, image = darknet.load_network(*files), darknet.load_image(bytes(tmp_path / "a.png"), 64, 48, 3)

    def found():
        return {name for name, _, _ in darknet.detect_image(network, ["cat", "dog"], image, 0.1)}

    for class_id in (0, 1, 99):
        darknet.add_skipped_class(network, class_id)
    assert found() == set()
    darknet.del_skipped_class(network, 1)
    assert found() == {"dog"}
    darknet.clear_skipped_classes(network)
    assert found() == {"cat", "dog"}
    assert darknet.load_image(bytes(tmp_path / "a.png"), 0, 0, 1).c == 1


def test_messages_go_to_the_output_stream(tmp_path, capsys):
    darknet.set_output_stream(bytes(tmp_path / "output.log"))
    darknet.show_version_info()
    darknet.set_output_stream(b"")
    assert not capsys.readouterr().out
    darknet.show_version_info()
    assert capsys.readouterr().out == (tmp_path / "output.log").read_text()


def test_suppression_by_objectness_and_the_best_class_of_each_box():
    boxes = np.array([[5, 5, 4, 4], [5, 5, 4, 5], [20, 20, 4, 4]], np.float32)
    objectness, scores = (
        np.array([[0.5], [0.9], [0.7]], np.float32),
        np.array([[0.5, 0], [0, 0.75], [0.5, 0.25]], np.float32),
    )
    found = darknet.Boxes(darknet.Rows(boxes, objectness, scores))
    darknet.do_nms_obj(found, 3, 2, 0.45)
    assert darknet.remove_negatives_faster(found, "ab", 3) == [("b", 0.75, (5, 5, 4, 5)), ("a", 0.5, (20, 20, 4, 4))]


def test_classify_and_the_image_helpers(tmp_path):
    cfg, weights = write_model(tmp_path, "[conv] filters=3 [avgpool] [softmax]")
    darknet.init_cpu()
    network, image = darknet.load_net(cfg, weights), darknet.make_image(9, 7, 3)
    assert image.data[0] == 0
    darknet.copy_image_from_bytes(image, ctypes.c_char_p(photo(9, 7).tobytes()))
    darknet.rgbgr_image(image)
    expected = dusknet.load(cfg, weights).probabilities(photo(9, 7), bgr=True)
    assert_close(darknet.predict(network, image.data), expected)
    ranking = darknet.classify(network, darknet.METADATA(3, [0, 1, 2]), image)
    assert [name for name, _ in ranking] == np.argsort(-expected).tolist()
    boxed = darknet.letterbox_image(image, 9, 11).planes()
    assert_close(boxed[:, 2:9], image.planes())
    assert_close(boxed[:, :2], np.full((3, 2, 9), 0.5))


def test_reset_rnn_forgets_earlier_inputs(tmp_path):
    network = darknet.load_net(*write_model(tmp_path, "[crnn] output=2 hidden=2 size=1"))
    image = darknet.make_image(9, 7, 3)
    first, second = (darknet.predict_image(network, image).copy() for _ in range(2))
    darknet.reset_rnn(network)
    assert_close(darknet.predict_image(network, image), first)
    assert (first != second).any()


def test_to_supervision(files):
    pytest.importorskip("supervision")
    found = dusknet.load(files[0], files[2], files[1]).detect(photo())
    converted = found.to_supervision()
    assert (converted.xyxy == found.xyxy).all()
    assert converted["class_name"].tolist() == found.labels
    assert len(found[:0].to_supervision()) == 0
