"""The matrix product at the heart of every dense convolution, a tile of registers at a time."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.control_flow import Var, when
from dusknet.engines.native.codegen.dsl import Bool, Position, Ptr, Vec, at_most
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.base import Layout, ceil_div
from dusknet.graph.ops import Array

_MOST_ADDRESSES = 12
"""That fit the integer registers."""


class Tile(NamedTuple):
    """Sums that stay in registers: some rows (pixels) by some vectors of filters."""

    rows: int
    vectors: int

    @property
    def cycles(self) -> float:
        """For one step of the product: two multiply-adds or two loads a cycle, and sums ready after four."""
        multiplies, loads = self.rows * self.vectors, self.rows + self.vectors
        return max(multiplies / 2, loads / 2, 4.5) + (loads + self.vectors) / 20  # weights come from further away

    def strips_cycles(self, rows: int) -> float:
        """For one step over `rows` rows, in strips of nearly equal height."""
        strips = ceil_div(rows, self.rows)
        height, taller = divmod(rows, strips)
        return (strips - taller) * self._replace(rows=height).cycles + taller * self._replace(rows=height + 1).cycles


def tiles(target: Target, rows: int, vectors: int, line: int = 0) -> Iterator[Tile]:
    """The tiles worth trying: the tallest, and those whose rows divide a `line`, which share one address.

    Besides the sums, registers hold a step's inputs or its weights, and one of the other.
    """
    for width in range(1, min(vectors, 4 if rows > 2 else 8) + 1):
        heights = range(min(rows, 14, target.registers // 2, 24 // width), 0, -1)
        fitting = [h for h in heights if h * width + min(h, width) + 1 <= target.registers]
        tallest = [h for h in fitting if h <= _MOST_ADDRESSES][:3]
        yield from (Tile(h, width) for h in fitting if h in tallest or (line and line % h == 0))


class Sums:
    def __init__(self, rows: int, starts: Sequence[Vec]) -> None:
        self._sums = [[Var(start) for start in starts] for _ in range(rows)]
        self._lanes, self._width = starts[0].lanes, len(starts) * starts[0].lanes

    def add_products(self, rows: Sequence[Ptr], offsets: Sequence[int], weights: Ptr) -> None:
        """For each offset in turn: each row's input there, times the next vectors of weights."""
        lanes, vectors = self._lanes, len(self._sums[0])
        sums = [[total.value for total in totals] for totals in self._sums]
        for step, offset in enumerate(offsets):
            panel, values, filters = weights + step * self._width, dict[int, Vec](), dict[int, Vec]()
            # The shorter side of the tile stays in registers, while the longer one passes by.
            for r, v in sorted(np.ndindex(len(rows), vectors), key=lambda cell: cell[len(rows) < vectors]):
                if v not in filters:
                    filters[v] = (panel + v * lanes).load(lanes)
                if r not in values:
                    values[r] = (rows[r] + offset).broadcast(lanes)
                sums[r][v] = self._multiply_add(values[r], filters[v], sums[r][v])
        for r, v in np.ndindex(len(rows), vectors):
            self._sums[r][v].value = sums[r][v]

    def _multiply_add(self, value: Vec, weight: Vec, total: Vec) -> Vec:
        return value * weight + total

    def load(self, totals: Ptr, stride: int) -> None:
        for r, v, _ in self:
            self._sums[r][v].value = (totals + (r * stride + v * self._lanes)).load(self._lanes)

    def store(self, totals: Ptr, stride: int, adding: Bool | None = None) -> None:
        """In place of what is there, or else `adding` to it."""
        if adding is not None:
            with when(adding):
                for r, v, total in self:
                    self._sums[r][v].value = total + (totals + (r * stride + v * self._lanes)).load(self._lanes)
        for r, v, total in self:
            (totals + (r * stride + v * self._lanes)).store(total.before_store())

    def __iter__(self) -> Iterator[tuple[int, int, Vec]]:
        for r, totals in enumerate(self._sums):
            for v, total in enumerate(totals):
                yield r, v, total.value


class Blocks(NamedTuple):
    """The filters, in blocks of a tile's width. The last block overlaps the one before rather than overhang."""

    layout: Layout
    vectors: int

    @property
    def width(self) -> int:
        return self.vectors * self.layout.lanes

    @property
    def number(self) -> int:
        return ceil_div(self.layout.padded, self.width)

    def start(self, block: Position) -> Position:
        return at_most(block * self.width, self.layout.padded - self.width)

    def filters(self, block: int) -> Array:
        """Their numbers. Those of a vector's spare lanes lie past the last filter."""
        return self.start(block) + np.arange(self.width)

    def split(self, array: Array) -> Array:
        """From [filter, ...] to [block, ..., filter of the block]."""
        if len(array) % self.width or len(array) < self.layout.padded:
            filters = [self.filters(block) for block in range(self.number)]
            array = array.take(np.ravel(filters), 0, mode="clip")
        return np.moveaxis(array.reshape(self.number, self.width, *array.shape[1:]), 1, -1)
