"""Fast convolution along one axis (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks").

Data and filter are evaluated at a few points, multiplied point by point, and interpolated. A strided
convolution is the sum of unstrided ones over the phases of its input, so its matrices are theirs, stacked.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dusknet.graph.ops import Array, Window

POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
"""Infinity comes before them. More than these eight would cost too much accuracy in float32."""

T = TypeVar("T", bound=Any)


class Matrices(NamedTuple):
    data: Array
    filter: Array
    result: Array


class Scheme(NamedTuple):
    """F(outputs, window): that many neighbouring outputs from `products` multiplications."""

    outputs: int
    window: Window

    @property
    def products(self) -> int:
        return self.window.size + min(self.window.stride, self.window.size) * (self.outputs - 1)

    @property
    def span(self) -> int:
        """Inputs that the outputs depend on."""
        return (self.outputs - 1) * self.window.stride + self.window.size

    @property
    def matrices(self) -> Matrices:
        return _matrices(self.outputs, self.window.size, self.window.stride)

    def last(self, length: int) -> "Scheme":
        """Just large enough for the outputs that are left for the last tile."""
        return Scheme((length - 1) % self.outputs + 1, self.window)


def most_outputs(window: Window) -> int:
    return len(POINTS) + 2 - -(-window.size // window.stride)


@functools.cache
def _matrices(outputs: int, size: int, stride: int) -> Matrices:
    data, filters, results = [], [], []
    for phase in range(min(stride, size)):
        piece = _unstrided(outputs, len(range(phase, size, stride)))
        data.append(piece.data @ np.eye((outputs - 1) * stride + size)[phase::stride])
        filters.append(piece.filter @ np.eye(size)[phase::stride])
        results.append(piece.result)
    return Matrices(np.vstack(data), np.vstack(filters), np.hstack(results))


def _unstrided(outputs: int, size: int) -> Matrices:
    if size == 1:
        return Matrices(np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs))
    points = np.array(POINTS[: outputs + size - 2], float)

    def evaluation(terms: int) -> Array:
        return np.vstack([np.eye(terms)[-1], np.vander(points, terms, increasing=True)])

    vanishing = [np.atleast_1d(np.poly(np.delete(points, i))) for i in range(len(points))]
    data = np.vstack([np.poly(points)[::-1], *(np.append(polynomial[::-1], 0) for polynomial in vanishing)])
    # Lagrange's denominators go to the result, which leaves the filter's matrix the cheapest of the three,
    # and that of a smaller scheme the first rows of a larger one's.
    denominators = [1, *(np.polyval(*pair) for pair in zip(vanishing, points, strict=True))]
    return Matrices(data, evaluation(size), evaluation(outputs).T / denominators)


def transform(matrix: Array, values: Sequence[T]) -> list[T]:
    """matrix @ values, for generated vectors or arrays alike. The points p and -p share half of their work."""
    matrix, inputs = matrix.copy(), list(values)
    for j in range(matrix.shape[1] - 1):
        if _mirrored(matrix[:, j], matrix[:, j + 1]):
            matrix[:, j], matrix[:, j + 1] = _halves(matrix[:, j], matrix[:, j + 1])
            inputs[j : j + 2] = inputs[j] + inputs[j + 1], inputs[j] - inputs[j + 1]
    results: list[T] = []
    while (i := len(results)) < len(matrix):
        if i + 1 < len(matrix) and _mirrored(matrix[i], matrix[i + 1]):
            even, odd = (_dot(half, inputs) for half in _halves(matrix[i], matrix[i + 1]))
            results += [even + odd, even - odd]
        else:
            results.append(_dot(matrix[i], inputs))
    return results


def _halves(a: Array, b: Array) -> tuple[Array, Array]:
    return (a + b) / 2, (a - b) / 2


def _mirrored(a: Array, b: Array) -> bool:
    """Whether they are equal but for some of their signs."""
    return bool((abs(a) == abs(b)).all() and (a != b).any() and (a != -b).any())


def _dot(coefficients: Array, values: Sequence[T]) -> T:
    terms = [(float(c), value) for c, value in zip(coefficients, values, strict=True) if c]
    (coefficient, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    if coefficient != 1:
        total = total * coefficient
    for coefficient, value in others:
        if abs(coefficient) == 1:
            total = total + value if coefficient > 0 else total - value
        else:
            total = value * coefficient + total
    return total
