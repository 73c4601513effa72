"""The blur that takes over a layer's stride (Zhang, "Making Convolutional Networks Shift-Invariant Again")."""

import numpy as np

from dusknet.graph.ops import Window
from dusknet.graph.tensor import Tensor


def blur(x: Tensor, antialiasing: int, stride_y: int, stride_x: int) -> Tensor:
    """A strided binomial blur of each channel: 2x2 if `antialiasing` is 2, and else 3x3."""
    taps, padding = ([0.5, 0.5], 0) if antialiasing == 2 else ([0.25, 0.5, 0.25], 1)
    rows, columns = (Window(len(taps), stride, padding, padding) for stride in (stride_y, stride_x))
    return x.filter(np.outer(taps, taps), rows, columns)
