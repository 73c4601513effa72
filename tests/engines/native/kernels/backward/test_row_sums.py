"""Batch norm's moments and depthwise weight gradients, against the NumPy reference."""

import random

import pytest

from dusknet.graph.gradient_ops import DepthwiseGradient, Moments
from dusknet.graph.tensor import Tensor

from graphs import given, some_input, some_window


@pytest.mark.parametrize("seed", range(5))
def test_sums_along_rows(check, seed):
    rng = random.Random(seed)
    x, op = some_input(rng, least=9), DepthwiseGradient(some_window(rng), some_window(rng))
    gradient = given("gradient", *x.shape[:2], op.rows.count(x.shape[2]), op.columns.count(x.shape[3]))
    moments = Tensor(Moments(), x, x * x, *(given(name, 1, x.channels, 1, 1) for name in "ab"))
    check(x, Tensor(op, x, gradient), moments, moments.sum(0, 2), x * x.sum(0, 3) + x.sum(1, 2), batch=3)
