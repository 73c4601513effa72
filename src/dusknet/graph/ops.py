"""The primitive ops: for each, the shape that it gives and its reference implementation in plain NumPy.

Maps are NCHW. The references fold constants, run the rare ops that have no kernel, and are the test oracle for those
that have one. They favour being obviously right over being fast.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]

BATCH = -1
"""Stands in a shape for the number of samples, which is known only when the graph runs."""

NORM_EPSILON = 1e-5


class ShapeError(ValueError):
    """The inputs do not fit the op, or one another."""


def describe(shape: Shape) -> str:
    """A sample's shape as Darknet prints it: width x height x channels."""
    return "x".join(map(str, shape[:0:-1]))


def with_batch(shape: Shape, batch: int = 1) -> Shape:
    return tuple(batch if size == BATCH else size for size in shape)


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


class Op:
    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def reference(self, *inputs: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} has no value of its own")


class Input(Op):
    """An array that the caller supplies for each run, such as the pictures or recurrent state."""

    def __init__(self, name: str) -> None:
        self.name = name


class Scalar(Input):
    """An input of one number for each sample, which is only ever broadcast."""


class Parameter(Op):
    """An array that the graph refers to by name and does not own."""

    def __init__(self, name: str) -> None:
        self.name = name


class Constant(Op):
    def __init__(self, value: Array) -> None:
        self.value = value

    def reference(self, *inputs: Array) -> Array:
        return self.value


class Window(NamedTuple):
    """How a sliding window moves along one axis."""

    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, length: int) -> int:
        return (length + self.before + self.after - self.span) // self.stride + 1


@dataclass(frozen=True)
class Sliding(Op):
    """An op whose window slides over a map."""

    rows: Window
    columns: Window

    def shape(self, *inputs: Shape) -> Shape:
        batch, channels, height, width = inputs[0]
        shape = (batch, channels, self.rows.count(height), self.columns.count(width))
        if min(shape[2:]) < 1:
            raise ShapeError(f"a window of {self.rows.span} does not fit a {width}x{height} map")
        return shape

    def taps(self, x: Array, fill: float) -> Iterator[tuple[int, int, Array]]:
        """For each cell of the window, what it sees from every output position."""
        rows, columns = self.rows, self.columns
        height, width = rows.count(x.shape[2]), columns.count(x.shape[3])
        margins = ((0, 0), (0, 0), (rows.before, rows.after), (columns.before, columns.after))
        padded = np.pad(x, margins, constant_values=fill)
        for i, j in np.ndindex(rows.size, columns.size):
            seen = padded[:, :, i * rows.dilation :: rows.stride, j * columns.dilation :: columns.stride]
            yield i, j, seen[:, :, :height, :width]


@dataclass(frozen=True)
class Conv(Sliding):
    """A convolution. Inputs: the map, weight[filters][channels / groups][rows][columns], bias[filters]."""

    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        return _resized(super().shape(*inputs), 1, inputs[1][0])

    def reference(self, *inputs: Array) -> Array:
        x, weight, bias = inputs
        grouped = weight.reshape(self.groups, -1, *weight.shape[1:])
        total = sum(
            grouped[..., i, j] @ seen.reshape(len(x), self.groups, weight.shape[1], -1)
            for i, j, seen in self.taps(x, 0)
        )
        return np.asarray(np.reshape(total, self.shape(x.shape, weight.shape)) + bias[:, None, None])


POINTWISE = Conv(Window(1), Window(1))
"""A 1x1 convolution at stride 1, of one group."""


class MaxPool(Sliding):
    """The largest value of each window. Padded cells never win, and the first of equal cells takes the gradient."""

    def reference(self, *inputs: Array) -> Array:
        best = np.full(self.shape(inputs[0].shape), -np.inf, inputs[0].dtype)
        for _, _, seen in self.taps(inputs[0], -np.inf):
            np.maximum(best, seen, out=best)
        return best


@dataclass(frozen=True)
class DepthMax(Op):
    """A max pool across channels: output g is the largest of the channels g, g + channels, g + 2 * channels..."""

    channels: int

    def shape(self, *inputs: Shape) -> Shape:
        return _resized(inputs[0], 1, self.channels)

    def reference(self, *inputs: Array) -> Array:
        return np.stack([inputs[0][:, g :: self.channels].max(1) for g in range(self.channels)], 1)


class MatMul(Op):
    """Matrix products over the last two axes; the others broadcast."""

    def shape(self, *inputs: Shape) -> Shape:
        left, right = inputs
        return (*broadcast(left[:-2], right[:-2]), left[-2], right[-1])

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(inputs[0] @ inputs[1])


FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "power": np.power,  # the exponent is a scalar constant
    "exp": np.exp,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "abs": np.abs,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "if_greater": lambda a, b, then, otherwise: np.asarray(np.where(a > b, then, otherwise)),
}


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result = []
    for sizes in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            raise ShapeError(f"cannot combine {' with '.join(map(describe, shapes))}")
        result.append(distinct.pop() if distinct else 1)
    return tuple(result)


@dataclass(frozen=True)
class Elementwise(Op):
    """Applies one of FUNCTIONS, with NumPy's broadcasting."""

    function: str

    def shape(self, *inputs: Shape) -> Shape:
        return broadcast(*inputs)

    def reference(self, *inputs: Array) -> Array:
        return FUNCTIONS[self.function](*inputs)


@dataclass(frozen=True)
class Reduce(Op):
    """A sum or a maximum along some axes, which stay in the shape with size 1."""

    function: Literal["sum", "max"]
    axes: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0]))

    def reference(self, *inputs: Array) -> Array:
        reduce = np.add.reduce if self.function == "sum" else np.maximum.reduce
        return np.asarray(reduce(inputs[0], self.axes, keepdims=True))


@dataclass(frozen=True)
class BatchNorm(Op):
    """Batch normalization. Inputs: the map, scale, bias, running mean, running variance.

    In training it normalises by the batch's own statistics, and the engine moves the running ones.
    """

    training: bool

    def reference(self, *inputs: Array) -> Array:
        x = inputs[0]
        scale, bias, mean, variance = (array[:, None, None] for array in inputs[1:])
        if self.training:
            mean, variance = x.mean((0, 2, 3), keepdims=True), x.var((0, 2, 3), keepdims=True)
        return np.asarray(scale * (x - mean) / np.sqrt(variance + NORM_EPSILON) + bias)


@dataclass(frozen=True)
class Gate(Op):
    """Passes a map on, but lets an engine give zeros for the cells in which none of `channels` exceeds a threshold.

    Inputs: the map, and a Scalar threshold. It can only be an output of a graph.
    """

    channels: tuple[int, ...]

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]


class Random(Op):
    """Random numbers, uniform in [0, 1), in the shape of its input. For training only."""

    def reference(self, *inputs: Array) -> Array:
        return np.random.default_rng().random(inputs[0].shape, np.float32)


class StraightThrough(Op):
    """Has the value of its first input and the gradient of its second. For training only."""

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]


class StopGradient(Op):
    """Passes its input on, and no gradient back. For training only."""

    def reference(self, *inputs: Array) -> Array:
        return inputs[0]


class Repeat(Op):
    """Repeats its first input, once for each sample of its second."""

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[1][0], *inputs[0][1:])

    def reference(self, *inputs: Array) -> Array:
        return np.repeat(inputs[0], len(inputs[1]), 0)


@dataclass(frozen=True)
class Concat(Op):
    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        if len({_resized(shape, self.axis, 0) for shape in inputs}) > 1:
            raise ShapeError(f"cannot join {' with '.join(map(describe, inputs))}")
        sizes = [shape[self.axis] for shape in inputs]
        return _resized(inputs[0], self.axis, BATCH if BATCH in sizes else sum(sizes))

    def reference(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, self.axis)


class Movement(Op):
    """An op whose every output is one element of its only input, or zero."""


@dataclass(frozen=True)
class Slice(Movement):
    axis: int
    start: int
    stop: int
    step: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        if not 0 <= self.start < self.stop <= inputs[0][self.axis]:
            raise ShapeError(f"cannot take {self.start} to {self.stop} out of {describe(inputs[0])}")
        return _resized(inputs[0], self.axis, len(range(self.start, self.stop, self.step)))

    def reference(self, *inputs: Array) -> Array:
        return inputs[0][(slice(None),) * self.axis + (slice(self.start, self.stop, self.step),)]


@dataclass(frozen=True)
class Pad(Movement):
    """Adds zeros before and after, on each axis."""

    margins: tuple[tuple[int, int], ...]

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(size + sum(margin) for size, margin in zip(inputs[0], self.margins, strict=True))

    def reference(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], self.margins)


@dataclass(frozen=True)
class Upsample(Movement):
    """Nearest-neighbour upsampling: each cell becomes a square of equal cells."""

    factor: int

    def shape(self, *inputs: Shape) -> Shape:
        batch, channels, height, width = inputs[0]
        return (batch, channels, height * self.factor, width * self.factor)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].repeat(self.factor, 2).repeat(self.factor, 3)


@dataclass(frozen=True)
class Reshape(Movement):
    to: Shape

    def shape(self, *inputs: Shape) -> Shape:
        if BATCH not in self.to and math.prod(self.to) != math.prod(inputs[0]):
            raise ShapeError(f"cannot view {inputs[0]} as {self.to}")
        return self.to

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].reshape(self.to)


@dataclass(frozen=True)
class Transpose(Movement):
    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        return tuple(inputs[0][axis] for axis in self.order)

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].transpose(self.order)


class Gather(Movement):
    """Takes the listed positions along one axis."""

    def __init__(self, axis: int, indices: Array) -> None:
        self.axis = axis
        self.indices = np.asarray(indices, np.int64)

    def shape(self, *inputs: Shape) -> Shape:
        return _resized(inputs[0], self.axis, len(self.indices))

    def reference(self, *inputs: Array) -> Array:
        return inputs[0].take(self.indices, self.axis)
