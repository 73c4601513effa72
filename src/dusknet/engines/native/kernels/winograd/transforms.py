"""Winograd transforms along one axis (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

    outputs = AT [(G taps) * (BT inputs)]

BT and G evaluate polynomials at a few nodes, their values are multiplied point by point, and AT interpolates.

A strided convolution is the sum of unstrided ones over the phases of its input. The phases use the same nodes, so the
products at one node add up to one sum before AT. Points are numbered by node, and then by phase. A phase that is one
tap short has no point at infinity, the first node. At stride 1, each point is a node and a sum of its own.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen import Int, Vec
from dusknet.engines.native.codegen.dsl import Position, at_most
from dusknet.engines.native.kernels import ceil_div
from dusknet.graph.ops import Array, Window

NODES = (0, 1, -1, 2, -2, 0.5, -0.5)
"""The interpolation nodes after infinity. More than eight in all would cost too much accuracy in float32."""


class Matrices(NamedTuple):
    """The input, filter and output transforms."""

    BT: Array
    G: Array
    AT: Array


@dataclass(frozen=True)
class Transform:
    """F(outputs, window): that many neighbouring outputs from `points` multiplications."""

    outputs: int
    window: Window

    shrinks = True
    """Whether the points of a transform with fewer outputs are the first of this one's."""

    @property
    def points(self) -> int:
        return self.window.size + self.window.stride * (self.outputs - 1)

    @property
    def sums(self) -> int:
        """The values that go into the output transform: one for each node."""
        return ceil_div(self.points, self.window.stride)

    def points_before(self, index: Position) -> Position:
        """The number of points in the sums before sum `index`, which is also the index of its first point."""
        missing = self.sums * self.window.stride - self.points
        return index * self.window.stride - at_most(index, 1) * missing

    def points_in(self, index: int) -> list[tuple[int, int]]:
        """The points of one sum, each with the index of the filter point that it is multiplied by."""
        first, *others = range(self.points_before(index), self.points_before(index + 1))
        if self._has_lone_tap:
            return [(first, index), *((point, self.sums) for point in others)]
        return [(point, point) for point in (first, *others)]

    @property
    def _has_lone_tap(self) -> bool:
        """Whether one phase has a single tap, and so the same filter value at all its points."""
        return (self.window.size, self.window.stride) == (3, 2)

    @property
    def filter_points(self) -> int:
        """The distinct values of a transformed filter."""
        return self.sums + 1 if self._has_lone_tap else self.points

    @property
    def filter_matrix(self) -> Array:
        """G, without its repeated rows."""
        matrix = self.matrices.G
        return matrix[[0, *range(1, self.points, 2), 2]] if self._has_lone_tap else matrix

    @property
    def span(self) -> int:
        """The inputs that a tile reads along this axis."""
        return self.points

    @property
    def matrices(self) -> Matrices:
        return _matrices(self.outputs, self.window.size, self.window.stride)

    @property
    def output_matrix(self) -> Array:
        """AT, with one column for each sum."""
        return self.matrices.AT[:, [self.points_before(index) for index in range(self.sums)]]

    def first_input(self, output: Int) -> Int:
        return output * self.window.stride - self.window.before

    def last(self, length: int) -> "Transform":
        """The smallest transform that covers the last tile of an axis of `length` outputs."""
        return replace(self, outputs=(length - 1) % self.outputs + 1)


class TransposedTransform(Transform):
    """For a transposed convolution, whose input has a zero after each cell. Even and odd outputs see different taps."""

    shrinks = False

    @property
    def points(self) -> int:
        return self.outputs + self.window.size - 2

    @property
    def span(self) -> int:
        return int(self.matrices.BT.shape[1])

    @property
    def matrices(self) -> Matrices:
        return _transposed_matrices(self.outputs // 2, self.window.size, self.window.before % 2)

    def first_input(self, output: Int) -> Int:
        return output // 2 - self.window.before // 2


class GradientTransform(Transform):
    """Takes the gradient of a tile's outputs to its points, for the weight gradient. AT's transpose acts as BT."""

    @property
    def span(self) -> int:
        return self.outputs

    @property
    def matrices(self) -> Matrices:
        return super().matrices._replace(BT=super().matrices.AT.T)

    def first_input(self, output: Int) -> Int:
        return output


def most_outputs(window: Window) -> int:
    """The largest tile side that the nodes allow."""
    return len(NODES) + 2 - ceil_div(window.size, window.stride)


@functools.cache
def _matrices(outputs: int, size: int, stride: int) -> Matrices:
    taps, span = ceil_div(size, stride), (outputs - 1) * stride + size
    data, filters, result = _unstrided(outputs, taps)
    phases, result = np.eye(stride), result.repeat(stride, 1)
    data, filters = np.kron(data, phases)[:, :span], np.kron(filters, phases)[:, :size]
    needed = filters.any(1)
    return Matrices(data[needed], filters[needed], result[:, needed])


@functools.cache
def _transposed_matrices(pairs: int, size: int, lag: int) -> Matrices:
    """The matrices of a TransposedTransform. `lag` is 1 if the first output's first tap falls on an inserted zero."""
    data, filters, results = [], [], []
    for phase in (0, 1):
        first_tap = (phase + lag) % 2
        taps, skipped = len(range(first_tap, size, 2)), (phase + first_tap - lag) // 2
        piece = _unstrided(pairs, taps) if taps > 1 else Matrices(np.eye(pairs), np.ones((pairs, 1)), np.eye(pairs))
        data.append(piece.BT @ np.eye(piece.BT.shape[1], pairs + (size - lag) // 2, skipped))
        filters.append(piece.G @ np.eye(size)[first_tap::2])
        results.append(np.eye(2 * pairs)[:, phase::2] @ piece.AT)
    return Matrices(np.vstack(data), np.vstack(filters), np.hstack(results))


def _unstrided(outputs: int, size: int) -> Matrices:
    nodes = np.array(NODES[: outputs + size - 2], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.eye(terms)[-1], np.vander(nodes, terms, increasing=True)])

    def zero_at(roots: Array) -> Array:
        return np.atleast_1d(np.poly(roots))

    vanishing = [zero_at(np.delete(nodes, i)) for i in range(len(nodes))]
    data = np.vstack([zero_at(nodes)[::-1], *(np.append(polynomial[::-1], 0) for polynomial in vanishing)])
    # Lagrange's denominators go to AT, which leaves G the cheapest of the three,
    # and makes a smaller transform's G the first rows of a larger one's.
    denominators = [1, *(np.polyval(*pair) for pair in zip(vanishing, nodes, strict=True))]
    return Matrices(data, evaluation(size), evaluation(outputs).T / denominators)


def matvec(matrix: Array, values: Sequence[Vec], start: Vec | None = None) -> Iterator[Vec]:
    """Emits start + matrix @ values, for a constant matrix. The nodes p and -p share half of their work.

    Each result is computed when it is asked for, so that few need a register at once.
    """
    matrix, inputs = matrix.copy(), list(values)
    for j, k in _mirrored(matrix.T).items():
        matrix[:, j], matrix[:, k] = _halves(matrix[:, j], matrix[:, k])
        inputs[j], inputs[k] = inputs[j] + inputs[k], inputs[j] - inputs[k]
    mirrors, ready = _mirrored(matrix), dict[int, Vec]()
    for i, row in enumerate(matrix):
        if i in mirrors:
            evens, odds = _halves(row, matrix[mirrors[i]])
            factor = 1 if 1 in odds else float(odds[odds != 0][0])  # free in a multiply-add, unlike in the sum itself
            even, odd = _dot(evens, inputs, start), _dot(odds / factor, inputs)
            ready[i], ready[mirrors[i]] = _add(even, factor, odd), _add(even, -factor, odd)
        yield ready[i] if i in ready else _dot(row, inputs, start)


def _halves(a: Array, b: Array) -> tuple[Array, Array]:
    return (a + b) / 2, (a - b) / 2


def _mirrored(rows: Array) -> dict[int, int]:
    """Pairs of rows that are equal but for some of their signs."""
    a, b = rows[:, None], rows[None]
    alike = (abs(a) == abs(b)).all(2) & (a != b).any(2) & (a != -b).any(2)
    pairs: dict[int, int] = {}
    for i, j in np.argwhere(np.triu(alike)).tolist():
        if {i, j}.isdisjoint([*pairs, *pairs.values()]):
            pairs[i] = j
    return pairs


def _dot(coefficients: Array, values: Sequence[Vec], total: Vec | None = None) -> Vec:
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=True) if c]
    if total is None:
        (coefficient, total), *terms = sorted(terms, key=lambda term: term[0] != 1)
        total = total if coefficient == 1 else total * coefficient
    for coefficient, value in sorted(terms, key=lambda term: abs(term[0]) == 1):
        total = _add(total, coefficient, value)
    return total


def _add(total: Vec, coefficient: float, value: Vec) -> Vec:
    if abs(coefficient) == 1:
        return total + value if coefficient > 0 else total - value
    return value.multiply_add(coefficient, total)
