"""Direct convolution against the NumPy reference, variant by variant, at every vector width."""

import random

import pytest

from dusknet.engines.native.kernels.gemm.microkernel import Float32
from dusknet.engines.native.kernels.layout import Layout
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import if_greater

from graphs import CHANNELS, convolve, given, some_input, some_window, variant


@pytest.mark.parametrize("seed", range(3))
def test_convolution_that_is_seldom_chosen(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, least=9)
    check(x, if_greater(1.2, x.slice(1, 0, 1), 7, convolve(x, rng.choice(CHANNELS), Window(1))))


SAME = Window(3, 1, 1, 1)
VARIANTS = {  # channels, height and width; filters; window; groups; what the kernel must be like
    "plain gemm": ((48, 9, 11), 70, Window(1), 1, lambda k: k._is_plain_gemm),
    "short k": ((12, 9, 11), 33, Window(1), 1, lambda k: k.k <= 16),
    "window row unrolled": ((3, 13, 17), 24, SAME, 1, lambda k: k.depth == 3),
    "evenly spaced windows": ((17, 12, 12), 16, SAME, 1, lambda k: k.evenly_spaced),
    "an address for each window": ((17, 13, 21), 33, Window(3, 2, 1, 1), 1, lambda k: not k.evenly_spaced),
    "strided 1x1": ((16, 13, 21), 5, Window(1, 2), 1, lambda k: not k._is_plain_gemm),
    "dilated": ((8, 11, 9), 12, Window(3, 1, 2, 2, 2), 1, lambda k: True),
    "a panel spans groups": ((24, 9, 9), 24, SAME, 8, lambda k: k.depth > 3),
    "panels within a group": ((10, 9, 9), 128, SAME, 2, lambda k: k.depth == 5),
    "weights prefetched": ((150, 9, 9), 150, Window(1), 1, lambda k: k._b_prefetch_stride),
    "one pixel": ((70, 1, 1), 150, Window(1), 1, lambda k: k.microkernel.vectors > 4),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(check, name):
    shape, filters, window, groups, is_wanted = VARIANTS[name]
    x = given("input", BATCH, *shape)
    choose = variant(tile_height=0, where=is_wanted)
    check(x, convolve(x + 1, filters, window, groups=groups).maximum(0), choose=choose)


def test_every_register_tile(check, target):
    x = given("input", BATCH, 20, 7, 9)
    tiles = list(Float32.register_tiles(target, 63, Layout(70, 7, 9, target.lanes, 80)))
    remaining = iter(tiles)

    def choose(problem):
        tile = next(remaining)
        return variant(mr=tile.mr, nr=tile.nr)(problem)

    check(x, *(convolve(x, 70, Window(1)) for _ in tiles), choose=choose)


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes(check, seed):
    rng = random.Random(seed)
    groups = rng.choice([1, 1, 2, 3, 8])
    x = some_input(rng, groups * rng.choice(CHANNELS[:9]), least=9)
    y = convolve(x, groups * rng.choice(CHANNELS), some_window(rng), some_window(rng), groups)
    check(x, y, choose=variant(seed, tile_height=0))
