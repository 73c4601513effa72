"""Fast convolution along one axis (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

Data and filter are evaluated at a few points, multiplied point by point, and interpolated. A strided
convolution is the sum of unstrided ones over the phases of its input, so its matrices are theirs, stacked.
The phases use the same points, so their products can be added up before they are interpolated.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.dsl import Int, Vec, loop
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

    @property
    def products(self) -> int:
        return self.window.size + min(self.window.stride, self.window.size) * (self.outputs - 1)

    @property
    def sums(self) -> int:
        """What is left of the products once those at the same point are added up."""
        stride = self.window.stride
        return self.products if stride == 1 else self.outputs - 1 + -(-self.window.size // stride)

    def products_in(self, total: Int) -> Iterator[Int]:
        """A loop over the products of one sum."""
        return iter([total]) if self.sums == self.products else loop(total, self.products, self.sums)

    @property
    def filters(self) -> int:
        """The different values that a filter has. A last phase of a single tap has that one at all its points."""
        return self.sums + 1 if (self.window.size, self.window.stride) == (3, 2) else self.products

    def filter_of(self, product: Int) -> Int:
        return product if self.filters == self.products else product.minimum(self.filters - 1)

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
        return self.matrices.result[:, : self.sums]

    @property
    def shrinks(self) -> bool:
        """Whether the points of a scheme with fewer outputs are the first of this one's."""
        return self.window.stride == 1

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
    data, filters, results = [], [], []
    first = _unstrided(outputs, len(range(0, size, stride)))
    for phase in range(min(stride, size)):
        piece = _unstrided(outputs, len(range(phase, size, stride)))
        result = first.result[:, : len(piece.data)]  # the piece's own columns, but for a factor each
        factors = (piece.result * result).sum(0) / (result * result).sum(0)
        data.append(factors[:, None] * piece.data @ np.eye((outputs - 1) * stride + size)[phase::stride])
        filters.append(piece.filter @ np.eye(size)[phase::stride])
        results.append(result)
    return Matrices(np.vstack(data), np.vstack(filters), np.hstack(results))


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
    for j in range(matrix.shape[1] - 1):
        if _mirrored(matrix[:, j], matrix[:, j + 1]):
            matrix[:, j], matrix[:, j + 1] = _halves(matrix[:, j], matrix[:, j + 1])
            inputs[j : j + 2] = inputs[j] + inputs[j + 1], inputs[j] - inputs[j + 1]
    i = 0
    while i < len(matrix):
        if i + 1 < len(matrix) and _mirrored(matrix[i], matrix[i + 1]):
            evens, odds = _halves(matrix[i], matrix[i + 1])
            factor = 1 if 1 in odds else float(odds[odds != 0][0])  # free in a multiply-add, unlike in the sum itself
            even, odd = _dot(evens, inputs, start), _dot(odds / factor, inputs)
            yield _add(even, factor, odd)
            yield _add(even, -factor, odd)
            i += 2
        else:
            yield _dot(matrix[i], inputs, start)
            i += 1


def _halves(a: Array, b: Array) -> tuple[Array, Array]:
    return (a + b) / 2, (a - b) / 2


def _mirrored(a: Array, b: Array) -> bool:
    """Whether they are equal but for some of their signs."""
    return bool((abs(a) == abs(b)).all() and (a != b).any() and (a != -b).any())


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
