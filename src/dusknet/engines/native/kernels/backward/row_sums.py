"""Kernels that sum products along each row, channel by channel: for batch norm, and for depthwise weights."""

import itertools
from dataclasses import dataclass

from dusknet.engines.native.codegen import Ptr, Var, Vec, loop, pieces, select
from dusknet.engines.native.codegen.dsl import target
from dusknet.engines.native.kernels import Arguments, Bounds, EpilogueEmitter, Layout, divide
from dusknet.engines.native.kernels.elementwise import RowKernel
from dusknet.graph.ops import Window


@dataclass(frozen=True)
class RowMoments(RowKernel):
    """The kernel for `Moments`."""

    first: Layout
    second: Layout

    @property
    def loads(self) -> float:
        return 2 * self.first.width

    def tasks(self, count: int) -> list[Bounds]:
        return [self.band(*rows) for rows in divide(self.first.total_rows, count)]

    def emit(self, arguments: Arguments) -> None:
        maps, centres = arguments.operands(2), arguments.operands(2)
        epilogue, lanes, width = EpilogueEmitter(self.epilogue, arguments), self.first.lanes, self.first.width
        for row in loop(arguments.first, arguments.last):
            # Several vectors at once, to hide the latency of the additions.
            for vector, count in pieces(self.first.vectors, 4):
                channels = [(vector + i) * lanes for i in range(count)]
                sums = [(Var(Vec.full(0, lanes)), Var(Vec.full(0, lanes))) for _ in channels]
                for pixel in loop(row * width, (row + 1) * width):
                    for channel, (total, product) in zip(channels, sums, strict=True):
                        a, b = (
                            (start + pixel * layout.stride + channel).load(lanes) - (centre + channel).load(lanes)
                            for start, layout, centre in zip(maps, (self.first, self.second), centres, strict=True)
                        )
                        total.value += a
                        product.value += a * b
                for channel, pair in zip(channels, sums, strict=True):
                    for column, total in enumerate(pair):
                        epilogue.store(total.value, 2 * row, channel, column)


@dataclass(frozen=True)
class DepthwiseTaps(RowKernel):
    """The kernel for `DepthwiseGradient`."""

    source: Layout
    gradient: Layout
    rows: Window
    columns: Window

    label = "depthwise gradient"

    @property
    def loads(self) -> float:
        return self.gradient.width

    def emit(self, arguments: Arguments) -> None:
        source, gradient = arguments.operands(2)
        epilogue, size, lanes = EpilogueEmitter(self.epilogue, arguments), self.columns.size, self.source.lanes
        for row in loop(arguments.first, arguments.last):
            sample, y = self.gradient.locate(row)
            gradients = gradient + row * (self.gradient.width * self.gradient.stride)
            for channel in loop(arguments.first_channel, arguments.last_channel, lanes):
                for first, count in pieces(self.rows.size, max(1, (target().registers - 4) // size)):
                    top = y * self.rows.stride - self.rows.before
                    ys = [top + (first + i) * self.rows.dilation for i in range(count)]
                    starts = [source + self.source.offset(sample, each.clamp(self.source.height), 0) for each in ys]
                    sums = self._sums([start + channel for start in starts], gradients + channel)
                    for i, source_y in enumerate(ys):
                        for j, total in enumerate(sums[i]):
                            real = select(source_y.within(self.source.height), total.value, Vec.full(0, lanes))
                            epilogue.store(real, row * self.epilogue.layout.width + first * size, channel, i * size + j)

    def _sums(self, rows: list[Ptr], gradients: Ptr) -> list[list[Var[Vec]]]:
        """For each source row and each column of the window: the sum of its inputs times a row of gradients."""
        window, lanes = self.columns, self.source.lanes
        sums = [[Var(Vec.full(0, lanes)) for _ in range(window.size)] for _ in rows]

        def real_taps(x: int) -> list[int]:
            left = x * window.stride - window.before
            return [j for j in range(window.size) if 0 <= left + j * window.dilation < self.source.width]

        # Outputs whose windows lie alike against the edges share a loop.
        for taps, alike in itertools.groupby(range(self.gradient.width), real_taps):
            outputs = list(alike)
            for x in loop(outputs[0], outputs[-1] + 1):
                factor = (gradients + x * self.gradient.stride).load(lanes)
                for row, totals in zip(rows, sums, strict=True):
                    left = row + (x * window.stride - window.before) * self.source.stride
                    for j in taps:
                        totals[j].value += (left + j * window.dilation * self.source.stride).load(lanes) * factor
        return sums
