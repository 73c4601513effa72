"""Weight gradients against the NumPy reference, variant by variant."""

import random

import pytest

from dusknet.graph.gradient_ops import WeightGradient
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor

from graphs import CHANNELS, given, is_winograd, some_input, some_window, variant

SAME = Window(3, 1, 1, 1)
VARIANTS = {  # channels, height and width; filters; window; what the kernel must be like
    "direct 1x1": ((33, 9, 11), 70, Window(1), lambda k: True),
    "direct, few channels": ((3, 20, 17), 12, Window(3, 2, 1, 1), lambda k: True),
    "direct dilated": ((17, 12, 9), 5, Window(3, 1, 2, 2, 2), lambda k: True),
    "direct, k splits": ((8, 30, 30), 16, Window(1), lambda k: k.result.samples > 1),
    "direct, m splits": ((150, 9, 9), 260, SAME, lambda k: not is_winograd(k) and k.m_splits > 1),
    "winograd, k splits": ((17, 20, 23), 24, SAME, lambda k: is_winograd(k) and k.result.samples > 1),
    "winograd, m and n splits": ((150, 9, 12), 260, SAME, lambda k: is_winograd(k) and min(k.m_splits, k.n_splits) > 1),
    "winograd, several k blocks": ((8, 30, 30), 9, SAME, lambda k: is_winograd(k) and k.kc < k._tiles_per_split),
    "winograd strided": ((24, 21, 18), 33, Window(3, 2, 1, 1), is_winograd),
    "winograd window 2": ((12, 14, 11), 8, Window(2), is_winograd),
    "winograd window 5": ((16, 14, 11), 17, Window(5, 1, 2, 2), is_winograd),
    "winograd window 4 at stride 2": ((16, 22, 19), 48, Window(4, 2, 1, 1), is_winograd),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(check, name):
    shape, filters, window, is_wanted = VARIANTS[name]
    x, gradient = given("input", BATCH, *shape), given("gradient", BATCH, filters, *map(window.count, shape[1:]))
    check(x, Tensor(WeightGradient(window, window), x, gradient), batch=3, choose=variant(where=is_wanted))


@pytest.mark.parametrize("seed", range(4))
def test_random_shapes(check, seed):
    rng = random.Random(seed)
    x, op = some_input(rng, least=9), WeightGradient(some_window(rng), some_window(rng))
    shape = (BATCH, rng.choice(CHANNELS), op.rows.count(x.shape[2]), op.columns.count(x.shape[3]))
    check(x, Tensor(op, x, given("gradient", *shape)), batch=rng.randint(1, 4), choose=variant(seed))
