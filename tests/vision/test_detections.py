import json
import pickle

import numpy as np
import pytest

import dusknet
from dusknet import DusknetError

from support import assert_close, noise, photo, write_detector


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("model")), names=["cat", "dog"])


def test_boxes_are_best_first_in_source_pixels_and_clipped(model):
    loose, clipped = (model.detect(photo(200, 90), clip=clip) for clip in (False, True))
    assert (np.diff(loose.confidence) <= 0).all()
    assert loose.xyxy.min() < 0
    assert (clipped.xyxy == loose.xyxy.clip(0, [200, 90, 200, 90])).all()
    assert_close(loose.xyxy[:, 2:] - loose.xyxy[:, :2], loose.relative[:, 2:] * (200, 90))
    assert len(model.detect(photo(200, 90), nms=0)) > len(loose)
    nothing = model.detect(photo(), threshold=1)
    assert (nothing.xyxy.shape, repr(nothing)) == ((0, 4), "<Detections: nothing>")


@pytest.fixture
def found():
    boxes, scores = noise(3, 4), np.float32([0.9, 0.8, 0.7])
    return dusknet.Detections(boxes, scores, np.array([1, 0, 1]), ["cat", "dog"], (40, 30))


def test_labels_compared_with_a_name_choose_rows(found):
    assert found[found.labels == "dog"].confidence.tolist() == found.confidence[[0, 2]].tolist()
    assert found[found.labels != "dog"].labels == found[np.isin(found.labels, ["cat", "cow"])].labels == ["cat"]
    assert found[(found.labels == "dog") & (found.confidence < 0.75)].labels == ["dog"]
    nothing = found[found.labels == "cow"]
    for mask in (nothing.labels == "dog", nothing.labels != "dog", np.isin(nothing.labels, ["dog"])):
        assert len(nothing[mask]) == 0


def test_labels_are_a_list(found):
    labels = found.labels
    assert [labels] == [found.labels] == [["dog", "cat", "dog"]]
    assert (labels != found[:2].labels) is True
    assert "cat" in labels and labels.count("dog") == 2 and labels and not found[:0].labels
    assert (str(labels), json.dumps(labels)) == ("['dog', 'cat', 'dog']", '["dog", "cat", "dog"]')
    assert [row.labels[0] for row in found] == pickle.loads(pickle.dumps(labels))


@pytest.mark.parametrize("index", [False, True, np.False_, None, "dog"])
def test_an_index_that_is_no_mask_is_an_error(found, index):
    with pytest.raises(DusknetError, match="does not choose rows"):
        found[index]


def test_crops_and_blur_cover_every_pixel_that_a_box_touches():
    boxes = np.float32([[0.5, 0.5, 0.51, 0.51], [2, 2, 0.1, 0.1]])
    found, pixels = dusknet.Detections(boxes, np.ones(2), np.zeros(2, int), ["cat"], (80, 60)), photo()
    pixels[::2], pixels[1::2] = 0, 255
    inside, outside = found.crops(pixels)
    assert np.array_equal(inside, pixels[14:46, 19:61]) and outside.size == (1, 1)
    blurred = np.array(found.blur(pixels))
    assert abs(blurred[14:46, 19:61] - 127.5).max() < 30
    blurred[14:46, 19:61] = inside
    assert np.array_equal(blurred, pixels)
