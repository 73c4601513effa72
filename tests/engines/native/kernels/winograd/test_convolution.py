"""Winograd convolution against the NumPy reference, variant by variant, at every vector width."""

import random

import numpy as np
import pytest

from dusknet.graph import ops
from dusknet.graph.gradient_ops import TransposedConv
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, zeros

from graphs import CHANNELS, convolve, given, is_winograd, some_input, variant

SAME = Window(3, 1, 1, 1)


def scaled(y):
    """With an epilogue that has an operand."""
    return y * np.linspace(1, 2, y.channels).reshape(1, -1, 1, 1)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("stores_filters", [True, False], ids=["stored filters", "fresh filters"])
@pytest.mark.parametrize("shares_inputs", [True, False], ids=["shared inputs", "fused"])
def test_phases(check, stride, stores_filters, shares_inputs):
    x = given("input", BATCH, 30, 19, 26)
    choose = variant(stride, is_winograd, stores_filters=stores_filters, shares_inputs=shares_inputs)
    check(x, scaled(convolve(x, 70, Window(3, stride, 1, 1))), choose=choose)


VARIANTS = {  # channels, height and width; window; what the kernel must be like
    "window 2": ((9, 14, 11), Window(2), lambda k: True),
    "window 5": ((16, 14, 21), Window(5, 1, 2, 2), lambda k: True),
    "window 4 at stride 2": ((8, 23, 30), Window(4, 2, 1, 1), lambda k: True),
    "window 5 at stride 2": ((17, 23, 30), Window(5, 2, 2, 2), lambda k: True),
    "padding wider than a tile": ((8, 5, 7), Window(3, 1, 7, 7), lambda k: True),
    "trimmed tiles": ((16, 13, 13), SAME, lambda k: k.tiling.trimmed and k.rows.last(13) != k.rows),
    "one row of tiles": ((16, 3, 30), SAME, lambda k: not k.tiling.trimmed),
    "several m blocks": ((16, 50, 47), SAME, lambda k: k.m_blocks > 2),
    "several k blocks, the last short": ((547, 9, 14), SAME, lambda k: k.k_blocks > 1),
    "several k blocks at stride 2": ((547, 9, 14), Window(3, 2, 1, 1), lambda k: k.k_blocks > 1),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(check, name):
    shape, window, is_wanted = VARIANTS[name]
    x = given("input", BATCH, *shape)
    check(x, scaled(convolve(x, 17, window)), choose=variant(where=lambda k: is_winograd(k) and is_wanted(k)))


POOLED = {
    "in the output transform": lambda k: is_winograd(k) and k.rows.outputs % 2 == k.columns.outputs % 2 == 0,
    "after odd tiles": lambda k: is_winograd(k) and k.rows.outputs % 2,
    "after a direct kernel": lambda k: not is_winograd(k),
}


@pytest.mark.parametrize("name", POOLED)
@pytest.mark.parametrize(("stride", "batch"), [(1, 1), (2, 2)])
def test_max_pool(check, name, stride, batch):
    x, halving = given("input", BATCH, 17, 18 * stride, 22 * stride), Window(2, 2, 0, 1)
    y = Tensor(ops.MaxPool(halving, halving), convolve(x, 24, Window(3, stride, 1, 1)))
    check(x, y.maximum(0.1 * y), batch=batch, choose=variant(where=POOLED[name]))


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, rng.choice([8, 9, 16, 30, 67, 150, 300]), least=5, most=rng.choice([14, 50]))
    size, stride = rng.choice([(3, 1), (3, 1), (3, 2), (2, 1), (5, 1), (4, 2), (5, 2)])
    margin = rng.choice([0, size // 2, size // 2, size + 4])
    y = convolve(x, rng.choice(CHANNELS), Window(size, stride, margin, margin))
    check(x, scaled(y), choose=variant(seed, is_winograd))


@pytest.mark.parametrize("side", [4, 6, 8, 10])
def test_transposed_convolution(check, side):
    rng = random.Random(side)
    x, filters = some_input(rng, rng.choice(CHANNELS[4:]), least=2, most=15), rng.choice(CHANNELS)
    rows, columns = (Window(3, 1, rng.randint(0, 2), rng.randint(0, 2)) for _ in range(2))
    y = Tensor(TransposedConv(rows, columns), x, given("filters", filters, x.channels, 3, 3), zeros(filters))
    check(x, y, batch=2, choose=variant(side, tile_height=side))
