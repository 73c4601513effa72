"""Activations and powers, against the NumPy reference."""

import pytest

from dusknet.graph import ops
from dusknet.graph.activations import ACTIVATIONS
from dusknet.graph.ops import BATCH
from dusknet.graph.tensor import Tensor


@pytest.mark.parametrize("spread", [1e-4, 1, 40])
def test_activations(check, spread):
    x = Tensor(ops.Input("input"), shape=(BATCH, 19, 5, 7))
    names = [name for name in ACTIVATIONS if spread < 40 or name != "normalize_channels_softmax"]
    check(x, *(ACTIVATIONS[name](x) for name in names), spread=spread)


def test_powers(check):
    x = Tensor(ops.Input("input"), shape=(BATCH, 9, 5, 7))
    check(x, x**3, x**0, *((x.abs() + 0.01) ** exponent for exponent in (-0.75, -0.6, 0.25, -1, 1.37, 2.5)))
