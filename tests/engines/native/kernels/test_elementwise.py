"""Rearrangements of maps, against the NumPy reference."""

import random

import numpy as np
import pytest

from dusknet.graph.ops import BATCH
from dusknet.graph.tensor import concat

from graphs import given, some_input


@pytest.mark.parametrize("seed", range(6))
def test_rearrangements(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, least=3, most=12)
    doubled, start = x * 2, rng.randrange(x.channels)
    joined = concat([doubled, x.slice(1, start, x.channels), x.exp(), doubled], 1)
    check(
        x, concat([x.abs(), joined, x.floor()], 1), joined.upsample(3) + 1, x.pad((1, 2), (0, 3), (2, 1)),
        x.slice(2, 1, 3).slice(3, 0, x.shape[3], 2), x.transpose(0, 3, 1, 2).flatten(),
        x.reshape(BATCH, x.size).pad((3, 1)).gather(1, np.arange(x.size + 4)[::-2]),
    )  # fmt: skip


def test_a_gather_that_pads(check):
    x = given("input", BATCH, 5, 3, 4)
    check(x, x.reshape(BATCH, 5, 12).pad((3, 1)).transpose(0, 2, 1))
