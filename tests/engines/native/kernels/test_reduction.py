"""Reductions and broadcasts, against the NumPy reference."""

import random

import pytest

from graphs import some_input


@pytest.mark.parametrize("seed", range(6))
def test_reductions_and_broadcasts(check, seed):
    x = some_input(random.Random(seed))
    check(x, x.sum(2, 3) * x, x.softmax(1), x.softmax(2), x - x.max(3), (x - 9).max(1, 2, 3))
