"""Heads skip the cells that hold no object, and nothing else."""

import gc
import weakref

import numpy as np
import pytest

import dusknet

from support import photo, write_model

WIDE_HEADS = """
    [conv] filters=32 size=3 stride=2 pad=1 activation=leaky
    [conv] filters=75 activation=linear [yolo] classes=20 num=3 anchors=4,5,6,7,8,9 scale_x_y=1.1
    [route] layers=0 [conv] filters=32 size=3 stride=2 pad=1 activation=leaky
    [conv] filters=50 activation=logistic [yolo] classes=20 num=2 anchors=14,15,16,17 new_coords=1
    [route] layers=4 [conv] filters=145 activation=linear [Gaussian_yolo] classes=20 num=5
"""


SIZE = {"width": 104, "height": 72, "channels": 3}


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_heads_skip_only_the_cells_that_hold_no_object(tmp_path, precision):
    model, pixels = dusknet.load(*write_model(tmp_path, WIDE_HEADS, **SIZE), precision=precision), photo(104, 72)
    fit = model.fit(pixels)
    whole = model.run(pixels, fit)
    assert all(output.all() for output in whole)
    for index, head in enumerate(model.heads.layers.values()):
        best = whole[index][0, head.objectness_channels].max(0)
        for threshold in (0, *np.quantile(best, [0.5, 0.97]), 1):
            (gated,) = model.run(pixels, fit, threshold)[index]
            kept = gated.any(0)
            assert kept[best > threshold].all() and not kept[best < 0.9 * threshold].any()
            assert (gated[:, kept] == whole[index][0][:, kept]).all()
            expected = model.heads.candidates(whole, fit, threshold).after_nms(0)
            assert np.array_equal(model.detect(pixels, threshold, nms=0).confidence, expected.scores)


def test_a_head_that_another_layer_reads_stays_whole(tmp_path):
    files = write_model(tmp_path, WIDE_HEADS.replace("layers=0", "layers=2"), **SIZE)
    model, pixels = dusknet.load(*files), photo(104, 72)
    whole, gated = (model.run(pixels, model.fit(pixels), threshold) for threshold in (None, 1))
    assert (gated[0] == whole[0]).all() and not gated[2].all()


@pytest.mark.parametrize("sign", [1, -1, 0])
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_heads_do_not_skip_an_overflow(tmp_path, sign, precision):
    body = "[conv] filters=32 activation=linear [conv] filters=32 activation=leaky [conv] filters=75 activation=linear"
    model = dusknet.load(*write_model(tmp_path, f"{body} [yolo] classes=20 num=3", **SIZE))
    parameters = {name: array.copy() for name, array in model.parameters.items()}
    parameters["layers.0.bias"][0] = parameters["layers.1.weight"][0, 0] = 1e30
    parameters["layers.1.weight"][1:, 0] = 0
    parameters["layers.2.weight"][:, 0] = sign
    broken = dusknet.Model(model.architecture, parameters, model.names, model.settings._replace(precision=precision))
    with pytest.raises(dusknet.DusknetError, match="NaN or infinity"):
        broken.detect(photo(104, 72))


def test_nothing_holds_on_to_freed_parameters(tmp_path):
    gc.disable()
    try:
        model, pixels = dusknet.load(*write_model(tmp_path, WIDE_HEADS, **SIZE)), photo(104, 72)
        expected, arrays = model.detect(pixels).xyxy, list(map(weakref.ref, model.parameters.values()))
        model.free_parameters()
        assert arrays and all(array() is None for array in arrays)
    finally:
        gc.enable()
    assert len(expected) and (model.detect(pixels).xyxy == expected).all()


def test_a_head_after_a_3x3_convolution_stays_whole(tmp_path):
    body = "[conv] filters=75 size=3 pad=1 activation=linear [yolo] classes=20 num=3"
    model, pixels = dusknet.load(*write_model(tmp_path, body, **SIZE)), photo(104, 72)
    whole, gated = (model.run(pixels, model.fit(pixels), threshold) for threshold in (None, 1))
    assert (gated[0] == whole[0]).all()
