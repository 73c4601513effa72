"""The ops that only a backward pass needs. `autodiff` makes them, and no layer does."""

from dataclasses import dataclass

import numpy as np

from dusknet.graph.ops import Array, Conv, Op, Shape, Sliding


class BackwardOp(Op):
    """An op of the backward pass that needs a kernel of its own."""


@dataclass(frozen=True)
class FlippedWeights(Op):
    """A convolution's weights, mirrored and with filters and channels swapped, for the gradient of its input."""

    depthwise: bool

    def shape(self, *inputs: Shape) -> Shape:
        filters, channels, *window = inputs[0]
        return inputs[0] if self.depthwise else (channels, filters, *window)

    def reference(self, *inputs: Array) -> Array:
        mirrored = inputs[0][:, :, ::-1, ::-1]
        return mirrored if self.depthwise else mirrored.swapaxes(0, 1)


@dataclass(frozen=True)
class TransposedConv(Conv):
    """A transposed convolution at stride 2: it convolves a map as if a zero followed each cell, down and across."""

    def shape(self, *inputs: Shape) -> Shape:
        (batch, channels, height, width), *others = inputs
        return super().shape((batch, channels, 2 * height, 2 * width), *others)

    def reference(self, *inputs: Array) -> Array:
        return Conv(self.rows, self.columns).reference(np.kron(inputs[0], [[1, 0], [0, 0]]), *inputs[1:])


class WeightGradient(Sliding, BackwardOp):
    """A dense convolution's weight gradient, as [filter][tap][channel]. Inputs: its input and its result's gradient."""

    def shape(self, *inputs: Shape) -> Shape:
        return (1, inputs[1][1], self.rows.size * self.columns.size, inputs[0][1])

    def reference(self, *inputs: Array) -> Array:
        x, gradient = inputs
        return np.stack([np.einsum("nchw,nfhw->fc", seen, gradient) for _, _, seen in self.taps(x, 0)], 1)[None]


class DepthwiseGradient(Sliding, BackwardOp):
    """A depthwise convolution's weight gradient, with a column for each tap, not yet summed over samples and rows."""

    def shape(self, *inputs: Shape) -> Shape:
        return (*inputs[1][:3], self.rows.size * self.columns.size)

    def reference(self, *inputs: Array) -> Array:
        x, gradient = inputs
        return np.stack([(seen * gradient).sum(3) for _, _, seen in self.taps(x, 0)], 3)


class Moments(BackwardOp):
    """Batch norm's sums along each row: of a, and of a * b. Inputs: two maps, then the centres to subtract."""

    def shape(self, *inputs: Shape) -> Shape:
        return (*inputs[0][:3], 2)

    def reference(self, *inputs: Array) -> Array:
        a, b = inputs[0] - inputs[2], inputs[1] - inputs[3]
        return np.stack([a.sum(3), (a * b).sum(3)], 3)


def _cell_numbers(shape: Shape) -> Array:
    return np.arange(shape[2] * shape[3], dtype=np.float32).reshape(1, 1, *shape[2:])


class PoolArgmax(Sliding, BackwardOp):
    """For each window of a max pool, the index within the map of its first largest cell."""

    def reference(self, *inputs: Array) -> Array:
        (x,) = inputs
        values, numbers = (
            np.stack([seen for _, _, seen in self.taps(array, -np.inf)]) for array in (x, _cell_numbers(x.shape))
        )
        return np.asarray(np.take_along_axis(numbers, values.argmax(0)[None], 0)[0])


@dataclass(frozen=True)
class MaxUnpool(Sliding, BackwardOp):
    """The gradient of a max pool's input. Inputs: its PoolArgmax, and its result's gradient."""

    height: int
    width: int

    def shape(self, *inputs: Shape) -> Shape:
        return (*inputs[0][:2], self.height, self.width)

    def reference(self, *inputs: Array) -> Array:
        argmax, gradient = inputs
        cells = np.zeros((*argmax.shape[:2], self.height * self.width), gradient.dtype)
        sample, channel, _, _ = np.indices(argmax.shape)
        np.add.at(cells, (sample, channel, argmax.astype(int)), gradient)
        return cells.reshape(self.shape(argmax.shape))
