import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet.vision import drawing

from support import write_detector


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("model")), names=["cat", "dog"])


def test_drawing_marks_a_copy(model):
    pixels = np.zeros((300, 400, 3), np.uint8)
    found = dusknet.Detections(
        np.float32([[0.5, 0.5, 0.5, 0.4]]), np.float32([0.9]), np.array([1]), model.names, (400, 300), True
    )
    drawn = np.asarray(found.draw(pixels))
    assert not pixels.any()
    assert tuple(drawn[150, 100]) == tuple(drawn[210, 200]) == drawing.colour_of(1)
    assert not drawn[100:200, 110:290].any()
    assert drawn[80:90, 100:130].any()


def test_labels_in_other_scripts_are_not_empty_boxes():
    if not drawing._installed_fonts(20):
        pytest.skip("needs a system font such as DejaVu Sans")
    assert len({drawing.caption_mask(word, 20, None).tobytes() for word in ("кот", "пёс", "γάτ")}) == 3


def test_a_missing_font_is_named():
    with pytest.raises(dusknet.DusknetError, match=r"gone\.ttf: cannot load a font"):
        drawing.draw_boxes(Image.new("RGB", (9, 9)), np.ones((1, 4)), [(0, 0, 0)], ["cat"], "gone.ttf")


def test_captions_never_overprint():
    canvas, colours = Image.new("RGB", (400, 300), "white"), [(255, 200, blue) for blue in range(12)]
    drawing.draw_boxes(canvas, np.float32([[100, 100, 300, 200]] * 12), colours, ["cat"] * 12)
    areas = [(np.asarray(canvas) == colour).all(2).sum() for colour in colours]
    whole = (np.asarray(drawing.caption_mask("cat", 11, None)) == 0).sum()
    assert areas[1:] == [whole] * 7 + [0] * 4


def test_a_box_has_a_dark_rim_on_both_sides():
    canvas = Image.new("RGB", (400, 300), "white")
    drawing.draw_boxes(canvas, np.float32([[100, 100, 300, 200]]), [(255, 255, 100)], ["cat"])
    assert np.asarray(canvas)[150, 98:104, 2].tolist() == [255, 0, 100, 100, 0, 255]
