"""Fast convolution along one axis (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

Data and filter are evaluated at a few points, multiplied point by point, and interpolated. A strided
convolution is the sum of unstrided ones over the phases of its input. The phases use the same points, so their
products can be added up before they are interpolated. Products are numbered by point, and then by phase.
A phase that is a tap short has none at infinity, the first point.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.dsl import Int, Position, Vec, at_most
from dusknet.graph.ops import Array, Window

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Infinity comes before them. More than these eight would cost too much accuracy in float32."""


class Matrices(NamedTuple):
    data: Array
    filter: Array
    result: Array


@dataclass(frozen=True)
class Scheme:
    """F(outputs, window): that many neighbouring outputs from `products` multiplications."""

    outputs: int
    window: Window

    shrinks = True
    """Whether the products of a scheme with fewer outputs are the first of this one's."""

    @property
    def products(self) -> int:
        return self.window.size + self.window.stride * (self.outputs - 1)

    @property
    def sums(self) -> int:
        """What is left of the products once those at the same point are added up."""
        return -(-self.products // self.window.stride)

    def products_before(self, total: Position) -> Position:
        """Those of the sums before that one. So also the first of its own."""
        missing = self.sums * self.window.stride - self.products
        return total * self.window.stride - at_most(total, 1) * missing

    def products_in(self, total: int) -> list[tuple[int, int]]:
        """The products of one sum: each one's number and that of its filter's value."""
        first, *others = range(self.products_before(total), self.products_before(total + 1))
        if self._has_lone_tap:
            return [(first, total), *((product, self.sums) for product in others)]
        return [(product, product) for product in (first, *others)]

    @property
    def _has_lone_tap(self) -> bool:
        """A phase of a single tap has that value at all its points."""
        return (self.window.size, self.window.stride) == (3, 2)

    @property
    def filters(self) -> int:
        """The different values that a filter has."""
        return self.sums + 1 if self._has_lone_tap else self.products

    @property
    def filter_matrix(self) -> Array:
        """From the taps to those values."""
        matrix = self.matrices.filter
        return matrix[[0, *range(1, self.products, 2), 2]] if self._has_lone_tap else matrix

    @property
    def span(self) -> int:
        """Inputs that the outputs depend on."""
        return (self.outputs - 1) * self.window.stride + self.window.size

    @property
    def matrices(self) -> Matrices:
        return _matrices(self.outputs, self.window.size, self.window.stride)

    @property
    def interpolation(self) -> Array:
        """From the sums to the outputs."""
        return self.matrices.result[:, [self.products_before(total) for total in range(self.sums)]]

    def first_input(self, output: Int) -> Int:
        return output * self.window.stride - self.window.before

    def last(self, length: int) -> "Scheme":
        """Just large enough for the outputs that are left for the last tile."""
        return replace(self, outputs=(length - 1) % self.outputs + 1)


class SpreadScheme(Scheme):
    """For an input that has a zero after each cell. Even and odd outputs then each see some of the taps."""

    shrinks = False

    @property
    def products(self) -> int:
        return self.outputs + self.window.size - 2

    @property
    def span(self) -> int:
        return int(self.matrices.data.shape[1])

    @property
    def matrices(self) -> Matrices:
        return _spread_matrices(self.outputs // 2, self.window.size, self.window.before % 2)

    def first_input(self, output: Int) -> Int:
        return output // 2 - self.window.before // 2


class BackwardScheme(Scheme):
    """Takes the gradient of a tile's outputs to that of its products."""

    @property
    def span(self) -> int:
        return self.outputs

    @property
    def matrices(self) -> Matrices:
        return super().matrices._replace(data=super().matrices.result.T)

    def first_input(self, output: Int) -> Int:
        return output


def most_outputs(window: Window) -> int:
    return len(POINTS) + 2 - -(-window.size // window.stride)


@functools.cache
def _matrices(outputs: int, size: int, stride: int) -> Matrices:
    taps, span = -(-size // stride), (outputs - 1) * stride + size
    data, filters, result = _unstrided(outputs, taps)
    phases, result = np.eye(stride), result.repeat(stride, 1)
    data, filters = np.kron(data, phases)[:, :span], np.kron(filters, phases)[:, :size]
    needed = filters.any(1)
    return Matrices(data[needed], filters[needed], result[:, needed])


@functools.cache
def _spread_matrices(pairs: int, size: int, lag: int) -> Matrices:
    """`lag` is 1 if the first output's first tap falls on a zero."""
    data, filters, results = [], [], []
    for phase in (0, 1):
        first_tap = (phase + lag) % 2
        taps, skipped = len(range(first_tap, size, 2)), (phase + first_tap - lag) // 2
        piece = _unstrided(pairs, taps) if taps > 1 else Matrices(np.eye(pairs), np.ones((pairs, 1)), np.eye(pairs))
        data.append(piece.data @ np.eye(piece.data.shape[1], pairs + (size - lag) // 2, skipped))
        filters.append(piece.filter @ np.eye(size)[first_tap::2])
        results.append(np.eye(2 * pairs)[:, phase::2] @ piece.result)
    return Matrices(np.vstack(data), np.vstack(filters), np.hstack(results))


def _unstrided(outputs: int, size: int) -> Matrices:
    points = np.array(POINTS[: outputs + size - 2], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.eye(terms)[-1], np.vander(points, terms, increasing=True)])

    def zero_at(roots: Array) -> Array:
        return np.atleast_1d(np.poly(roots))

    vanishing = [zero_at(np.delete(points, i)) for i in range(len(points))]
    data = np.vstack([zero_at(points)[::-1], *(np.append(polynomial[::-1], 0) for polynomial in vanishing)])
    # Lagrange's denominators go to the result, which leaves the filter's matrix the cheapest of the three,
    # and that of a smaller scheme the first rows of a larger one's.
    denominators = [1, *(np.polyval(*pair) for pair in zip(vanishing, points, strict=True))]
    return Matrices(data, evaluation(size), evaluation(outputs).T / denominators)


def transform(matrix: Array, values: Sequence[Vec], start: Vec | None = None) -> Iterator[Vec]:
    """start + matrix @ values. The points p and -p share half of their work.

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
