"""Depthwise convolution and max pooling, whose windows slide over each channel on its own."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen import Int, Ptr, Var, Vec, loop, per_line, select, spans
from dusknet.engines.native.codegen.dsl import target
from dusknet.engines.native.kernels import Access, Arguments, EpilogueEmitter, Layout, ceil_div
from dusknet.engines.native.kernels.elementwise import RowKernel
from dusknet.engines.native.kernels.gemm.packing import CHANNEL, COLUMN, ROW, Packing, Panels
from dusknet.graph.ops import Window

_CHANNEL_BLOCK, _ROW_BLOCK = 4 * per_line(), 16
"""A strip takes this many channels down this many rows, so that the rows its windows share stay in L1."""
_LARGEST = float(np.finfo(np.float32).max)


class Strip(NamedTuple):
    """Neighbouring outputs of one row, whose accumulators stay in registers."""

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
    """Operands between the source and the epilogue's: the weights and the biases, or none."""

    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        """An accumulator's initial value."""
        raise NotImplementedError

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        """The weight that `accumulate` gets for each column of one row of the window."""
        raise NotImplementedError

    def accumulate(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        raise NotImplementedError

    def finish(self, total: Vec) -> Vec:
        """An output, from its accumulator."""
        return total

    @property
    def loads(self) -> float:
        return self.rows.size * self.columns.size

    @property
    def _prefetches(self) -> bool:
        """Whether to prefetch. It helps with many channels and 256-bit vectors, where each pixel is a stream."""
        return self.epilogue.layout.padded > _CHANNEL_BLOCK and self.epilogue.layout.lanes == per_line() // 2

    def accesses(self) -> Sequence[Access | None]:
        return [Access(self.source, self.rows), *[None] * self.constants, *self.epilogue.accesses()]

    def emit(self, arguments: Arguments) -> None:
        layout = self.epilogue.layout
        source, *constants = arguments.operands(1 + self.constants)
        epilogue = EpilogueEmitter(self.epilogue, arguments)
        block = _ROW_BLOCK if self.rows.size > self.rows.stride else 1
        for band in spans(arguments.first, arguments.last, block):
            for strip, x in self._strips():
                for channels in spans(arguments.first_channel, arguments.last_channel, _CHANNEL_BLOCK):
                    for row in loop(*band):
                        (sample, y), pixel = layout.locate(row), row * layout.width + x
                        top = y * self.rows.stride - self.rows.before
                        own, rows = source + self.source.offset(sample, top, 0), self._real_rows(top)
                        for channel in loop(*channels, layout.lanes):
                            self._write(epilogue, self._slide(strip, own, constants, rows, x, channel), pixel, channel)

    def _strips(self) -> Iterator[tuple[Strip, Int]]:
        """Loops over a row's strips. Those at an edge get code of their own, which leaves out the padding."""
        width, longest = self.epilogue.layout.width, max(4, min(12, target().registers - 1 - self.columns.size))
        length, start = ceil_div(width, ceil_div(width, longest)), 0
        for strip, alike in itertools.groupby(self._strip(x, min(length, width - x)) for x in range(0, width, length)):
            stop = start + length * len(list(alike))
            for x in loop(start, stop, length):
                yield strip, x
            start = stop

    def _write(self, epilogue: EpilogueEmitter, values: list[Vec], pixel: Int, channel: Int) -> None:
        for position, value in enumerate(values):
            if self._prefetches:
                epilogue.prefetch(pixel + position, channel + 2 * per_line(), 1)
            epilogue.store(value, pixel, channel, position)

    def _slide(
        self, strip: Strip, source: Ptr, constants: list[Ptr], rows: tuple[Int, Int], x: Int, channel: Int
    ) -> list[Vec]:
        """Computes a strip. `source` is the row on which its windows start, and `rows` are those within the map."""
        totals = [Var(self.start(constants, channel)) for _ in range(strip.outputs)]
        stride = self.source.stride
        for row in loop(*rows):
            taps, sums = self.taps(constants, channel, row), [total.value for total in totals]
            first = row * (self.rows.dilation * self.source.width) + x * self.columns.stride
            start = (source + (first * stride + channel)).opaque()
            for column, uses in strip.uses.items():
                value = (start + column * stride).load(self.epilogue.layout.lanes)
                if self._prefetches:
                    (start + (column * stride + per_line())).prefetch(1)
                for position, tap in uses:
                    sums[position] = self.accumulate(sums[position], value, taps[tap])
            for total, new in zip(totals, sums, strict=True):
                total.value = new
        return [self.finish(total.value) for total in totals]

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
        layout = self.epilogue.layout
        return Packing(Panels(layout, layout.lanes), (CHANNEL, ROW, COLUMN), self.rows.size * self.columns.size)

    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        return (constants[1] + channel).load(self.epilogue.layout.lanes)

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        lanes, size = self.epilogue.layout.lanes, self.columns.size
        start = constants[0] + (channel * (self.rows.size * size) + row * (size * lanes))
        return [(start + tap * lanes).load(lanes) for tap in range(size)]

    def accumulate(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        return value * tap + total


class MaxPool(SlidingKernel):
    """A NaN travels as the largest float, since a maximum that kept it would cost an instruction for every tap."""

    label = "maxpool"

    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        return Vec.full(-math.inf, self.epilogue.layout.lanes)

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        return [self.start(constants, channel)] * self.columns.size

    def accumulate(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        return select(value < _LARGEST, value, value.like(_LARGEST)).maximum(total)

    def finish(self, total: Vec) -> Vec:
        return select(total < _LARGEST, total, total.like(math.nan))
