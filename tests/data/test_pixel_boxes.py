"""Boxes in pixels on pictures whose size is not the one that their labels state."""

import numpy as np
import pytest
from PIL import Image

from dusknet import DusknetWarning
from dusknet.data.discovery import open_dataset
from dusknet.vision.pictures import read_picture

from sample_data import write, write_picture
from sample_exports import read_back, voc


def labelled(size, **boxes):
    for stem, box in boxes.items():
        write_picture(f"set/{stem}.jpg", None)
        write(f"set/{stem}.xml", voc([(0, *box)], size=size))
    return [rows[0][1:] for rows in read_back("set").values() if rows]


@pytest.mark.parametrize("size", [(160, 120), (1, 1), (60, 80), (999, 7)])
def test_a_wrong_size_gives_way_to_the_picture(size):
    with pytest.warns(DusknetWarning, match="fit the real one"):
        assert labelled(size, a=(10, 10, 50, 60)) == [(10, 10, 50, 60)]


def test_pictures_that_were_shrunk_after_labelling_keep_their_boxes():
    with pytest.warns(DusknetWarning, match="scaled to the real one: 2"):
        assert labelled((160, 120), a=(10, 10, 20, 20), b=(80, 0, 160, 60)) == [(5, 5, 10, 10), (40, 0, 80, 30)]


def test_boxes_are_clipped_to_the_picture():
    with pytest.warns(DusknetWarning, match="outside the picture: 1"):
        assert labelled((80, 60), a=(90, 70, -5, 10), b=(100, 0, 120, 9)) == [(0, 10, 80, 60)]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("exif", [True, False])
def test_boxes_from_a_tool_that_ignores_exif_turn_with_the_picture(orientation, exif):
    pixels, tags = np.zeros((60, 80, 3), np.uint8), Image.Exif()
    pixels[8:24, 16:56], tags[274] = 255, orientation
    path = write("set/a.xml", voc([(0, 16, 8, 56, 24)])).with_suffix(".jpg")
    Image.fromarray(pixels).save(path, exif=tags)
    seen = read_picture(path, exif=exif)[..., 0] > 128
    ys, xs = np.nonzero(seen)
    box = np.array([xs.mean() + 0.5, ys.mean() + 0.5, np.ptp(xs) + 1, np.ptp(ys) + 1]) / (seen.shape[::-1] * 2)
    assert open_dataset("set", exif=exif).detector_samples("train", 1)[0].labels[0, 1:] == pytest.approx(box)
