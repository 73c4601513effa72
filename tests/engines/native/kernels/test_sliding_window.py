"""Depthwise convolution and max pooling, against the NumPy reference."""

import random

import numpy as np
import pytest

import dusknet
from dusknet.engines.native.engine import NativeEngine
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor

from graphs import TARGETS, convolve, given, some_input, some_window
from support import noise


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_convolution(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, least=9, most=45)
    check(x, convolve(x, x.channels, some_window(rng), some_window(rng), x.channels).maximum(0))


@pytest.mark.parametrize("seed", range(8))
def test_max_pool(check, seed):
    rng = random.Random(seed)
    x, size = some_input(rng, most=45), rng.choice([1, 2, 3, 5, 9, 13])
    rows, columns = (Window(size, rng.randint(1, 3), (size - 1) // 2, size // 2) for _ in range(2))
    check(x, Tensor(ops.MaxPool(rows, columns), x - 5), Tensor(ops.DepthMax(rng.randint(1, x.channels)), x))


MAXIMA = {
    "2x2 pool": lambda x: Tensor(ops.MaxPool(Window(2, 2), Window(2, 2)), x),
    "5x5 pool": lambda x: Tensor(ops.MaxPool(Window(5, 1, 2, 2), Window(5, 1, 2, 2)), x).slice(2, 0, 1).slice(3, 0, 1),
    "depth": lambda x: Tensor(ops.DepthMax(3), x),
    "over channels": lambda x: x.max(1),
    "over the map": lambda x: x.max(2, 3),
}


@pytest.mark.parametrize("width", ["8 lanes", "16 lanes"])
@pytest.mark.parametrize("name", MAXIMA)
def test_no_maximum_swallows_a_nan(name, width):
    run = NativeEngine({}, 1, target=TARGETS[width]).compile([MAXIMA[name](given("input", BATCH, 20, 2, 2).sqrt())])
    for place in np.ndindex(20, 2, 2):
        x = noise(1, 20, 2, 2)
        x[0, *place] = -1
        with pytest.raises(dusknet.DusknetError, match="output holds NaN"):
            run({"input": x})


def test_many_channels_are_prefetched(check):
    x, same = given("input", BATCH, 150, 7, 15), Window(3, 1, 1, 1)
    check(x, convolve(x, 150, same, groups=150), Tensor(ops.MaxPool(same, same), x))
