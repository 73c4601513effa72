"""The Winograd matrices, in float64."""

import numpy as np
import pytest

from dusknet.engines.native.kernels.winograd.transforms import Transform, matvec, most_outputs
from dusknet.graph.ops import Window

from support import assert_close


class Exact(np.ndarray):
    """Stands in for a generated vector, in float64."""

    def multiply_add(self, factor, addend):
        return self * factor + addend


def transformed(matrix, values):
    return np.concatenate(list(matvec(matrix, values[:, None].view(Exact))))


@pytest.mark.parametrize(("size", "stride"), [(2, 1), (3, 1), (3, 2), (4, 2), (5, 1), (5, 2)])
def test_toom_cook_matrices_convolve_exactly(size, stride):
    window, values = Window(size, stride), np.random.default_rng(0)
    for outputs in range(2, most_outputs(window) + 1):
        transform = Transform(outputs, window)
        data, taps = values.normal(size=transform.span), values.normal(size=size)
        points = transformed(transform.matrices.BT, data) * transformed(transform.matrices.G, taps)
        assert len(points) == transform.points
        assert_close(transformed(transform.matrices.AT, points), np.correlate(data, taps)[::stride], 1e-12)
