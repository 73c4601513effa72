"""Convolutions whose weights are an input, as in training, and are packed in every run."""

import pytest

from dusknet.graph import ops
from dusknet.graph.gradient_ops import FlippedWeights
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, zeros

from graphs import given, is_winograd, variant

KERNELS = {
    "direct": variant(tile_height=0),
    "winograd with stored filters": variant(stores_filters=True),
    "winograd with fresh filters": variant(where=is_winograd, stores_filters=False),
    "depthwise": None,
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(("flipped", "filters"), [(False, 17), (False, 48), (True, 48)])
def test_weights_that_change(check, name, flipped, filters):
    x, depthwise, window = given("input", BATCH, 24, 11, 14), name == "depthwise", Window(3, 1, 1, 1)
    sides = (x.channels, 1) if depthwise else (x.channels, filters) if flipped else (filters, x.channels)
    weight = given("filters", *sides, 3, 3)
    weight = Tensor(FlippedWeights(depthwise), weight) if flipped else weight
    conv = ops.Conv(window, window, x.channels if depthwise else 1)
    check(x, Tensor(conv, x, weight, zeros(weight.shape[0])), batch=3, choose=KERNELS[name])
