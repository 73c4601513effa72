"""Windows that slide over each channel on its own: depthwise convolution and max pooling."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.control_flow import Var, loop, spans
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec, target
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Access, Arguments, Layout, RowKernel, ceil_div
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.engines.native.kernels.gemm.microkernel import Blocks
from dusknet.engines.native.kernels.gemm.packing import CHANNEL, COLUMN, ROW, Packing
from dusknet.graph.ops import Window

_SLAB, _SWEEP = 4 * LINE, 16
"""A strip takes that many channels down that many lines, so that the rows it has seen stay in the first cache."""


class Strip(NamedTuple):
    outputs: int
    uses: dict[int, list[tuple[int, int]]]
    """For each real column, counted from the strip's start: the (output, tap) pairs that see it."""


@dataclass(frozen=True)
class SlidingKernel(RowKernel):
    """Takes a strip of neighbouring outputs at a time, so that each load serves all the windows that see it."""

    source: Layout
    rows: Window
    columns: Window

    constants = 0

    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        raise NotImplementedError

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        """What `absorb` needs for each column of one row of the window."""
        raise NotImplementedError

    def absorb(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        raise NotImplementedError

    @property
    def reads(self) -> float:
        return self.rows.size * self.columns.size

    @property
    def _prefetches(self) -> bool:
        """In a deep map each cell of a strip is a stream of its own. That pays with two vectors to a cache line."""
        return self.output.layout.padded > _SLAB and self.output.layout.lanes == LINE // 2

    def accesses(self) -> Sequence[Access | None]:
        return [Access(self.source, self.rows), *[None] * self.constants, *self.output.accesses()]

    def emit(self, call: Arguments) -> None:
        layout = self.output.layout
        source, *constants = call.operands(1 + self.constants)
        writer = EpilogueEmitter(self.output, call)
        sweep = _SWEEP if self.rows.size > self.rows.stride else 1
        for lines in spans(call.first, call.last, sweep):
            for strip, x in self._strips():
                for channels in spans(call.first_channel, call.last_channel, _SLAB):
                    for line in loop(*lines):
                        (sample, y), pixel = layout.locate(line), line * layout.width + x
                        top = y * self.rows.stride - self.rows.before
                        own, rows = source + self.source.offset(sample, top, 0), self._real_rows(top)
                        for channel in loop(*channels, layout.lanes):
                            self._write(writer, self._slide(strip, own, constants, rows, x, channel), pixel, channel)

    def _strips(self) -> Iterator[tuple[Strip, Int]]:
        """A loop along a line. Strips at an edge get code of their own, which leaves out the padding."""
        width, longest = self.output.layout.width, max(4, min(12, target().registers - 1 - self.columns.size))
        length, start = ceil_div(width, ceil_div(width, longest)), 0
        for strip, alike in itertools.groupby(self._strip(x, min(length, width - x)) for x in range(0, width, length)):
            stop = start + length * len(list(alike))
            for x in loop(start, stop, length):
                yield strip, x
            start = stop

    def _write(self, writer: EpilogueEmitter, values: list[Vec], pixel: Int, channel: Int) -> None:
        for position, value in enumerate(values):
            if self._prefetches:
                writer.prefetch_for_write(pixel + position, channel + 2 * LINE, 1)
            writer.write(value, pixel, channel, position)

    def _slide(
        self, strip: Strip, source: Ptr, constants: list[Ptr], rows: tuple[Int, Int], x: Int, channel: Int
    ) -> list[Vec]:
        """`source` is the line on which the window starts, and `rows` those of its rows that are real."""
        totals = [Var(self.start(constants, channel)) for _ in range(strip.outputs)]
        stride = self.source.stride
        for row in loop(*rows):
            taps, sums = self.taps(constants, channel, row), [total.value for total in totals]
            first = row * (self.rows.dilation * self.source.width) + x * self.columns.stride
            line = (source + (first * stride + channel)).opaque()
            for column, uses in strip.uses.items():
                value = (line + column * stride).load(self.output.layout.lanes)
                if self._prefetches:
                    (line + (column * stride + LINE)).prefetch(1)
                for position, tap in uses:
                    sums[position] = self.absorb(sums[position], value, taps[tap])
            for total, new in zip(totals, sums, strict=True):
                total.value = new
        return [total.value for total in totals]

    def _real_rows(self, top: Int) -> tuple[Int, Int]:
        """The range of the window's rows that lie within the map."""
        dilation = self.rows.dilation
        first, last = ((edge - top).maximum(0) + (dilation - 1) for edge in (0, self.source.height))
        return first // dilation, (last // dilation).minimum(self.rows.size)

    def _strip(self, start: int, outputs: int) -> Strip:
        window = self.columns
        uses: dict[int, list[tuple[int, int]]] = {}
        for position, tap in np.ndindex(outputs, window.size):
            column = position * window.stride + tap * window.dilation - window.before
            if 0 <= start * window.stride + column < self.source.width:
                uses.setdefault(column, []).append((position, tap))
        return Strip(outputs, dict(sorted(uses.items())))


class Depthwise(SlidingKernel):
    constants = 2

    @property
    def packing(self) -> Packing:
        return Packing(Blocks(self.output.layout, 1), (CHANNEL, ROW, COLUMN), self.rows.size * self.columns.size)

    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        return (constants[1] + channel).load(self.output.layout.lanes)

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        lanes, size = self.output.layout.lanes, self.columns.size
        line = constants[0] + (channel * (self.rows.size * size) + row * (size * lanes))
        return [(line + tap * lanes).load(lanes) for tap in range(size)]

    def absorb(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        return value * tap + total


class MaxPool(SlidingKernel):
    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        return Vec.full(-math.inf, self.output.layout.lanes)

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        return [self.start(constants, channel)] * self.columns.size

    def absorb(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        return value.maximum(total)
