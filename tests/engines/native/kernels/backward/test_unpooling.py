"""The backward pass of a max pool, against the NumPy reference."""

import random

import pytest

from dusknet.graph.gradient_ops import MaxUnpool, PoolArgmax
from dusknet.graph.ops import Window
from dusknet.graph.tensor import Tensor

from graphs import given, some_input


@pytest.mark.parametrize("seed", range(5))
def test_unpooling_gives_ties_to_the_first(check, seed):
    rng = random.Random(seed)
    x, size = some_input(rng), rng.choice([1, 2, 2, 3, 5])
    rows, columns = (Window(size, rng.randint(1, 3), (size - 1) // 2, size // 2) for _ in range(2))
    argmax = Tensor(PoolArgmax(rows, columns), x.floor())
    check(x, argmax, Tensor(MaxUnpool(rows, columns, *x.shape[2:]), argmax, given("gradient", *argmax.shape)), batch=2)
