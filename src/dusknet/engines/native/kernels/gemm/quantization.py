"""Faster kinds of product, for which each row of inputs and each filter is first scaled to one length.

A prepared row, like a prepared filter, has a place for each step of the product. Then comes the float that undoes
the scaling, and whatever else its kind needs.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dusknet.engines.native.codegen.control_flow import Var, loop
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec
from dusknet.engines.native.codegen.vector_math import reduce_lanes
from dusknet.engines.native.kernels.gemm.microkernel import Sums


class Rows(NamedTuple):
    """Some to prepare."""

    number: int
    channels: int
    lanes: int
    floats: Callable[[Int], Ptr]
    """Where each one lies."""
    room: Ptr
    stride: int

    def prepared(self, row: Int) -> Ptr:
        return self.room + row * self.stride

    def runs(self, row: Int) -> Iterator[tuple[Int, list[Vec]]]:
        """A loop over a row, a few vectors at a time."""
        floats, run = self.floats(row), next(n for n in (4, 2, 1) if self.channels % (n * self.lanes) == 0)
        for channel in loop(0, self.channels, run * self.lanes):
            yield channel, (floats + channel).load_many(run, self.lanes, self.lanes)


class ScaledSums(Sums):
    """They start at zero, and mean nothing until `unscale`."""

    def unscale(self, row_ends: Sequence[Ptr], filter_ends: Ptr) -> None:
        """Takes the places after the last step."""
        for r, v, total in self:
            row, filters = row_ends[r], filter_ends + v * total.lanes
            product = self._product(total, row, filters)
            self._sums[r][v].value = product * filters.load(total.lanes) * row.broadcast(total.lanes)

    def _product(self, total: Vec, row_end: Ptr, filter_ends: Ptr) -> Vec:
        """Of a scaled row and scaled filters."""
        raise NotImplementedError


@dataclass(frozen=True)
class Scaled:
    label: ClassVar[str]
    sums: ClassVar[type[ScaledSums]]
    length: ClassVar[float]
    channels_a_step: ClassVar[int]
    """And so the vectors that channels must come in."""
    trailing_places: ClassVar[int]
    spare_registers: ClassVar[int]
    """That it needs, beyond those of a plain product."""
    share: ClassVar[float]
    """Of a plain product's time."""
    vector_cycles: ClassVar[float]
    """To prepare each vector of a row."""

    def steps(self, channels: int) -> int:
        return channels // self.channels_a_step

    def places(self, channels: int) -> int:
        return self.steps(channels) + self.trailing_places

    def row_cycles(self, vectors: int) -> float:
        return 12 + self.vector_cycles * vectors

    def prepare_rows(self, rows: Rows) -> None:
        """In separate loops, so that a row need not wait for its own root and division."""
        steps = self.steps(rows.channels)
        for row in loop(rows.number):
            squares = [Var(Vec.full(0, rows.lanes)) for _ in range(2)]
            for _, values in rows.runs(row):
                for index, x in enumerate(values):
                    squares[index % 2].value += x * x
            total = reduce_lanes(squares[0].value + squares[1].value, operator.add)
            (rows.prepared(row) + steps).store(self._unit(total))
        for row in loop(rows.number):
            self._write_row(rows, row, (1 / (rows.prepared(row) + steps).load(1)).shuffle([0] * rows.lanes))

    def prepare_filters(self, floats: Ptr, prepared: Ptr, channels: int, width: int, lanes: int) -> None:
        """Both are [channel][filter]."""
        for vector in loop(0, width, lanes):
            squares = Var(Vec.full(0, lanes))
            for channel in loop(channels):
                x = (floats + (channel * width + vector)).load(lanes)
                squares.value += x * x
            (prepared + (self.steps(channels) * width + vector)).store(unit := self._unit(squares.value))
            self._write_filters(floats + vector, prepared + vector, 1 / unit, channels, width)

    def _unit(self, squares: Vec) -> Vec:
        """What a scaled 1 stands for."""
        return (squares + 1e-30).call("sqrt") * (1 / self.length)

    def _write_row(self, rows: Rows, row: Int, scale: Vec) -> None:
        raise NotImplementedError

    def _write_filters(self, floats: Ptr, prepared: Ptr, scale: Vec, channels: int, width: int) -> None:
        """One vector of them."""
        raise NotImplementedError
