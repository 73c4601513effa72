"""Kernels that sum products along each row, channel by channel: for batch norm, and for depthwise weights."""

import itertools
from dataclasses import dataclass

from dusknet.engines.native.codegen.control_flow import Var, loop, pieces
from dusknet.engines.native.codegen.dsl import Ptr, Vec, select, target
from dusknet.engines.native.kernels.base import Arguments, Bounds, Layout, RowKernel, divide, task_count
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.graph.ops import Window


@dataclass(frozen=True)
class RowMoments(RowKernel):
    first: Layout
    second: Layout

    label = "moments"

    @property
    def reads(self) -> float:
        return 2 * self.first.width

    def parts(self, threads: int) -> list[Bounds]:
        return [self.band(*lines) for lines in divide(self.first.lines, task_count(self.cycles, threads))]

    def emit(self, call: Arguments) -> None:
        maps, centres = call.operands(2), call.operands(2)
        writer, lanes, width = EpilogueEmitter(self.output, call), self.first.lanes, self.first.width
        for line in loop(call.first, call.last):
            # Several vectors at once, or each sum would wait for itself.
            for vector, count in pieces(self.first.vectors, 4):
                channels = [(vector + i) * lanes for i in range(count)]
                sums = [(Var(Vec.full(0, lanes)), Var(Vec.full(0, lanes))) for _ in channels]
                for pixel in loop(line * width, (line + 1) * width):
                    for channel, (total, product) in zip(channels, sums, strict=True):
                        a, b = (
                            (start + pixel * layout.stride + channel).load(lanes) - (centre + channel).load(lanes)
                            for start, layout, centre in zip(maps, (self.first, self.second), centres, strict=True)
                        )
                        total.value += a
                        product.value += a * b
                for channel, pair in zip(channels, sums, strict=True):
                    for column, total in enumerate(pair):
                        writer.write(total.value, 2 * line, channel, column)


@dataclass(frozen=True)
class DepthwiseTaps(RowKernel):
    source: Layout
    gradient: Layout
    rows: Window
    columns: Window

    label = "depthwise gradient"

    @property
    def reads(self) -> float:
        return self.gradient.width

    def emit(self, call: Arguments) -> None:
        source, gradient = call.operands(2)
        writer, size, lanes = EpilogueEmitter(self.output, call), self.columns.size, self.source.lanes
        for line in loop(call.first, call.last):
            sample, y = self.gradient.locate(line)
            gradients = gradient + line * (self.gradient.width * self.gradient.stride)
            for channel in loop(call.first_channel, call.last_channel, lanes):
                for first, count in pieces(self.rows.size, max(1, (target().registers - 4) // size)):
                    top = y * self.rows.stride - self.rows.before
                    rows = [top + (first + i) * self.rows.dilation for i in range(count)]
                    lines = [source + self.source.offset(sample, row.nearest_in(self.source.height), 0) for row in rows]
                    sums = self._sums([start + channel for start in lines], gradients + channel)
                    for i, row in enumerate(rows):
                        for j, total in enumerate(sums[i]):
                            real = select(row.within(self.source.height), total.value, Vec.full(0, lanes))
                            writer.write(real, line * self.output.layout.width + first * size, channel, i * size + j)

    def _sums(self, lines: list[Ptr], gradients: Ptr) -> list[list[Var[Vec]]]:
        window, lanes = self.columns, self.source.lanes
        sums = [[Var(Vec.full(0, lanes)) for _ in range(window.size)] for _ in lines]

        def real_taps(x: int) -> list[int]:
            left = x * window.stride - window.before
            return [j for j in range(window.size) if 0 <= left + j * window.dilation < self.source.width]

        # Outputs whose windows lie alike against the edges share a loop.
        for taps, alike in itertools.groupby(range(self.gradient.width), real_taps):
            outputs = list(alike)
            for x in loop(outputs[0], outputs[-1] + 1):
                factor = (gradients + x * self.gradient.stride).load(lanes)
                for line, totals in zip(lines, sums, strict=True):
                    left = line + (x * window.stride - window.before) * self.source.stride
                    for j in taps:
                        totals[j].value += (left + j * window.dilation * self.source.stride).load(lanes) * factor
        return sums
