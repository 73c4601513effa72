"""Tensors: the nodes of a graph, and the arithmetic with which layers describe themselves."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from dusknet.graph import ops
from dusknet.graph.ops import Array, Op, Shape, Window

Operand: TypeAlias = "Tensor | float | Array"

LARGEST = 2**30
"""The most values in one parameter, or in one sample of a map, so that offsets into them fit 32 bits."""

_serials = itertools.count()


class Tensor:
    """The result of one op. It has a shape but no value; tensors are equal only to themselves."""

    __slots__ = ("inputs", "layer", "op", "serial", "shape", "varies")
    __array_ufunc__ = None  # makes `array * tensor` come here

    def __init__(self, op: Op, *inputs: Tensor, shape: Shape | None = None) -> None:
        self.op = op
        self.inputs = inputs
        self.shape: Shape = op.shape(*(x.shape for x in inputs)) if shape is None else shape
        if abs(math.prod(self.shape)) > LARGEST:
            raise ops.ShapeError(f"{ops.describe(self.shape)} is past the limit of {LARGEST:,} values in one array")
        self.varies: bool = isinstance(op, ops.Input) or any(x.varies for x in inputs)
        """Whether it depends on an input, and not on parameters and constants alone."""
        self.serial = next(_serials)
        self.layer: int | None = None  # the layer that it belongs to, for profiles

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.shape}>"

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def size(self) -> int:
        """Elements in one sample."""
        return math.prod(self.shape[1:])

    def __add__(self, other: Operand) -> Tensor:
        return self if _is(other, 0) else apply("add", self, other)

    def __sub__(self, other: Operand) -> Tensor:
        return self if _is(other, 0) else apply("subtract", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return apply("subtract", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return self if _is(other, 1) else apply("multiply", self, other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self if _is(other, 1) else apply("divide", self, other)

    def __pow__(self, exponent: Operand) -> Tensor:
        return apply("power", self, exponent)

    __radd__ = __add__
    __rmul__ = __mul__

    def __matmul__(self, other: Tensor) -> Tensor:
        return Tensor(ops.MatMul(), self, other)

    def maximum(self, other: Operand) -> Tensor:
        return apply("maximum", self, other)

    def minimum(self, other: Operand) -> Tensor:
        return apply("minimum", self, other)

    def clip(self, low: float, high: float) -> Tensor:
        return self.maximum(low).minimum(high)

    def exp(self) -> Tensor:
        return apply("exp", self)

    def sqrt(self) -> Tensor:
        return apply("sqrt", self)

    def floor(self) -> Tensor:
        return apply("floor", self)

    def abs(self) -> Tensor:
        return apply("abs", self)

    def tanh(self) -> Tensor:
        return apply("tanh", self)

    def sigmoid(self) -> Tensor:
        return apply("sigmoid", self)

    def sum(self, *axes: int) -> Tensor:
        return Tensor(ops.Reduce("sum", axes), self)

    def max(self, *axes: int) -> Tensor:
        return Tensor(ops.Reduce("max", axes), self)

    def mean(self, *axes: int) -> Tensor:
        return self.sum(*axes) * (1 / math.prod(self.shape[axis] for axis in axes))

    def softmax(self, axis: int) -> Tensor:
        powers = (self - self.max(axis)).exp()
        return powers / powers.sum(axis)

    def reshape(self, *shape: int) -> Tensor:
        return self if shape == self.shape else Tensor(ops.Reshape(shape), self)

    def flatten(self) -> Tensor:
        """Each sample as a vector, which is a map of one cell."""
        return self.reshape(self.shape[0], self.size, 1, 1)

    def transpose(self, *order: int) -> Tensor:
        return Tensor(ops.Transpose(order), self)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Tensor:
        whole = (start, stop, step) == (0, self.shape[axis], 1)
        return self if whole else Tensor(ops.Slice(axis, start, stop, step), self)

    def gather(self, axis: int, indices: Array) -> Tensor:
        return Tensor(ops.Gather(axis, indices), self)

    def pad(self, *margins: tuple[int, int]) -> Tensor:
        """Adds zeros. `margins` has the counts before and after, for each of the last axes."""
        everywhere = ((0, 0),) * (len(self.shape) - len(margins)) + margins
        return Tensor(ops.Pad(everywhere), self) if any(map(any, margins)) else self

    def upsample(self, factor: int) -> Tensor:
        return self if factor == 1 else Tensor(ops.Upsample(factor), self)

    def spread(self, factor: int) -> Tensor:
        """Moves the cells `factor` apart, with zeros between them."""
        if factor == 1:
            return self
        larger = self.upsample(factor)
        kept = np.zeros((1, 1, *larger.shape[2:]))
        kept[..., ::factor, ::factor] = 1
        return larger * kept

    def filter(self, kernel: Array, rows: Window, columns: Window) -> Tensor:
        """Convolves each channel with the same fixed kernel."""
        weight = constant(np.tile(kernel, (self.channels, 1, 1, 1)))
        return Tensor(ops.Conv(rows, columns, self.channels), self, weight, zeros(self.channels))


def _is(operand: Operand, number: int) -> bool:
    return isinstance(operand, int | float) and operand == number


def constant(value: Operand) -> Tensor:
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value, np.float32)
    return Tensor(ops.Constant(array), shape=array.shape)


def zeros(*shape: int) -> Tensor:
    return constant(np.zeros(shape))


def apply(function: str, *operands: Operand) -> Tensor:
    return Tensor(ops.Elementwise(function), *map(constant, operands))


def if_greater(a: Operand, b: Operand, then: Operand, otherwise: Operand) -> Tensor:
    return apply("if_greater", a, b, then, otherwise)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    return parts[0] if len(parts) == 1 else Tensor(ops.Concat(axis), *parts)


def toposort(outputs: Iterable[Tensor]) -> list[Tensor]:
    """The outputs and all that they depend on, each after its inputs."""
    found = set(outputs)
    pending = list(found)
    while pending:
        unseen = set(pending.pop().inputs) - found
        found |= unseen
        pending += unseen
    return sorted(found, key=lambda tensor: tensor.serial)
