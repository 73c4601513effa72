"""Windows that slide over each channel on its own: depthwise convolution and max pooling."""

import math
from dataclasses import dataclass

import numpy as np

from dusknet.engines.native.dsl import Int, Ptr, Var, Vec, known, loop, target
from dusknet.engines.native.kernels.base import Call, Kernel, Layout, Output, Part, Writer, by_rows, ceil_div
from dusknet.graph.ops import Array, Window


@dataclass(frozen=True)
class SlidingKernel(Kernel):
    """Takes a strip of neighbouring outputs at a time, so that each load serves all the windows that see it."""

    output: Output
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

    def parts(self, threads: int) -> list[Part]:
        return by_rows(self.output.layout, self.rows.size * self.columns.size, threads)

    def emit(self, call: Call) -> None:
        layout, window = self.output.layout, self.columns
        source, *constants = call.operands(1 + self.constants)
        writer = Writer(self.output, call)
        longest = max(4, min(12, target().registers - 3 - window.size))
        length = ceil_div(layout.width, ceil_div(layout.width, longest))
        starts = range(0, layout.width, length)
        inner = [x for x in starts if len(self._columns(x, length)) == len(self._columns(None, length))]

        def strip(y: Int, x: Int, channel: Int, columns: dict[int, list[tuple[int, int]]], count: int) -> None:
            totals = [Var(self.start(constants, channel)) for _ in range(count)]
            top = y * self.rows.stride - self.rows.before
            for row in loop(*self._real_rows(top)):
                taps = self.taps(constants, channel, row)
                first = (top + row * self.rows.dilation) * self.source.width + x * window.stride
                line = source + (first * self.source.stride + channel)
                sums = [total.value for total in totals]
                for offset, users in columns.items():
                    value = (line + offset * self.source.stride).load(layout.lanes)
                    for position, tap in users:
                        sums[position] = self.absorb(sums[position], value, taps[tap])
                for total, new in zip(totals, sums, strict=True):
                    total.value = new
            for position, total in enumerate(totals):
                writer.write(total.value, y * layout.width + x, channel, position)

        inner = [x for x in inner if x + length <= layout.width]
        for y in loop(call.first, call.last):
            for channel in loop(call.first_channel, call.last_channel, layout.lanes):
                for start in starts:
                    count = min(length, layout.width - start)
                    if start not in inner:
                        strip(y, known(start), channel, self._columns(start, count), count)
                    elif start == inner[0]:
                        for x in loop(start, inner[-1] + 1, length):
                            strip(y, x, channel, self._columns(None, count), count)

    def _real_rows(self, top: Int) -> tuple[Int, Int]:
        """The range of the window's rows that lie within the map."""
        dilation = self.rows.dilation
        first, last = ((edge - top).maximum(0) + (dilation - 1) for edge in (0, self.source.height))
        return first // dilation, (last // dilation).minimum(self.rows.size)

    def _columns(self, start: int | None, count: int) -> dict[int, list[tuple[int, int]]]:
        """For each real column that a strip sees, the (position, tap) pairs that use it. None is far from edges."""
        window = self.columns
        users: dict[int, list[tuple[int, int]]] = {}
        for position, tap in np.ndindex(count, window.size):
            offset = position * window.stride + tap * window.dilation - window.before
            if start is None or 0 <= start * window.stride + offset < self.source.width:
                users.setdefault(offset, []).append((position, tap))
        return dict(sorted(users.items()))


class Depthwise(SlidingKernel):
    constants = 1

    def pack(self, weight: Array, bias: Array) -> Array:
        """For each vector of channels: the bias, then the taps."""
        layout = self.output.layout
        packed = np.zeros((layout.padded, 1 + weight[0].size), np.float32)
        packed[: layout.channels] = np.column_stack([bias, weight.reshape(layout.channels, -1)])
        return packed.reshape(layout.vectors, layout.lanes, -1).transpose(0, 2, 1)

    def _block(self, constants: list[Ptr], channel: Int) -> Ptr:
        return constants[0] + channel * (1 + self.rows.size * self.columns.size)

    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        return self._block(constants, channel).load(self.output.layout.lanes)

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        lanes, size = self.output.layout.lanes, self.columns.size
        line = self._block(constants, channel) + row * (size * lanes)
        return [(line + (1 + tap) * lanes).load(lanes) for tap in range(size)]

    def absorb(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        return value * tap + total


class MaxPool(SlidingKernel):
    def start(self, constants: list[Ptr], channel: Int) -> Vec:
        return Vec.of(-math.inf, self.output.layout.lanes)

    def taps(self, constants: list[Ptr], channel: Int, row: Int) -> list[Vec]:
        return [self.start(constants, channel)] * self.columns.size

    def absorb(self, total: Vec, value: Vec, tap: Vec) -> Vec:
        return value.maximum(total)
