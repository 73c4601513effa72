import numpy as np
import pytest

import dusknet
from dusknet.engines.native.engine import NativeEngine
from dusknet.vision.fit import FILL, Fit

from support import REFERENCE, assert_close, noise, photo, write_detector

IMAGES = np.load(REFERENCE / "images.npz")


@pytest.mark.parametrize("key", [key for key in IMAGES if not key.endswith("_input")])
def test_resize_is_darknets(key):
    name, _, kind = key.rpartition("_")
    source, expected = IMAGES[f"{name}_input"].transpose(1, 2, 0), IMAGES[key]
    fit = (Fit.letterbox if kind == "letterbox" else Fit.stretch)(source.shape[1::-1], expected.shape[:0:-1])
    # The recorded pictures are floats. Resizing is linear, so they go through as a high and a low byte.
    high, low = np.divmod((source * 255 * 256).round(), 256)
    resize = NativeEngine({}, 2).resize
    (coarse,), (fine,) = (resize(part.astype(np.uint8), fit) for part in (high, low))
    inside = (fit.samples(1)[:, None] >= 0) & (fit.samples(0) >= 0)
    assert (coarse[:, ~inside] == FILL).all()
    assert_close(coarse + fine / 256 * inside, expected)


def test_resize_keeps_the_last_row_that_the_c_program_loses():
    white = NativeEngine({}, 1).resize(np.full((1018, 9, 3), 255, np.uint8), Fit.stretch((9, 1018), (416, 416)))
    assert_close(white, np.ones_like(white))


@pytest.mark.parametrize("zoom", [None, 0])
@pytest.mark.parametrize(("channels", "spare"), [(1, 0), (1, 1), (3, 0), (3, 1), (3, 2), (4, 0)])
def test_resize_reads_any_view_as_it_reads_a_copy(zoom, channels, spare):
    resize, whole = NativeEngine({}, 1).resize, (noise(23, 31, channels + spare) * 255).astype(np.uint8)
    crop, colours = whole[2:, 1:-3, spare:], whole[..., :channels]
    turned = [np.rot90(colours, turns) for turns in range(4)]
    for view in (
        crop,
        crop[..., ::-1],
        crop[::-1],
        crop[:1],
        crop[::2, ::2],
        np.broadcast_to(crop[0], crop.shape),
        *turned,
    ):
        fit = Fit.letterbox(view.shape[1::-1], (19, 12))._replace(opencv_zoom=zoom)
        assert np.array_equal(resize(view, fit), resize(view.copy(), fit))


def test_a_letterboxed_picture_gives_the_boxes_of_its_canvas(tmp_path):
    model, strip = dusknet.load(*write_detector(tmp_path), letterbox=True), photo(64, 20)
    x = np.full((1, 3, 48, 64), 0.5, np.float32)
    x[0, :, 14:34] = strip.transpose(2, 0, 1) / 255
    rows = model.forward(x)[0].reshape(2, 7, 12, 16)
    anchor, _, row, column = np.unravel_index((rows[:, 4:5] * rows[:, 5:]).argmax(), (2, 2, 12, 16))
    best = model.detect(strip, clip=False).xyxy[0]
    assert_close((best[:2] + best[2:]) / 2, 4 * (rows[anchor, :2, row, column] + (column, row)) - (0, 14))
