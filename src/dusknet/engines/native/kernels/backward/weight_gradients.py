"""The weight gradients of dense convolutions: GEMMs with m = a filter's weights, n = filters and k = output positions.

k is split among tasks, each with partial sums of its own, so that results do not depend on which thread runs what.
The result is a map of [split][tap][channel][filter].
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dusknet.engines.native.codegen import F32, Bool, DType, Int, Ptr, loop, odd_lines, per_line, pieces, spans, when
from dusknet.engines.native.kernels import Arguments, Bounds, Kernel, Layout, ceil_div, divide, round_up
from dusknet.engines.native.kernels.gemm.driver import Operands, gemm, store
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel
from dusknet.engines.native.kernels.winograd.tiling import InputTransform, Tiling
from dusknet.engines.native.kernels.winograd.transforms import GradientTransform, Transform, matvec
from dusknet.graph.ops import Window

_DIRECT_KC = 64
"""Pixels whose inputs and gradients stay in L1."""


@dataclass(frozen=True)
class DirectGradient(Kernel):
    """A weight gradient from a padded source. Bounds give a range of rows, then the indices of a k and an m split."""

    result: Layout
    source: Layout
    rows: Window
    columns: Window
    microkernel: Microkernel
    gradient: Layout
    m_splits: int

    def tasks(self, count: int) -> list[Bounds]:
        k_splits = enumerate(divide(self.gradient.total_rows, self.result.samples))
        return [(*rows, k_split, m_split) for k_split, rows in k_splits for m_split in range(self.m_splits)]

    def emit(self, arguments: Arguments) -> None:
        (source, gradient, result), (first, last, k_split, m_split) = arguments.operands(3), arguments.bounds
        m, lanes = self.result.height * self.result.width, self.gradient.lanes
        strides = self.columns.stride * self.source.stride, self.gradient.stride
        result += self.result.offset(k_split, 0, 0)
        for top, bottom in spans(first, last, ceil_div(_DIRECT_KC, self.gradient.width)):
            for vector, vectors in pieces(self.gradient.vectors, self.microkernel.vectors):
                for weight, mr in pieces(m, self.microkernel.mr):
                    with when((weight * self.m_splits // m).compare("==", m_split)):
                        inputs = [self._input(source, weight, row) for row in range(mr)]
                        batch = self._rows(inputs, gradient + vector * lanes, top, bottom)
                        microkernel = replace(self.microkernel, mr=mr, nr=vectors * lanes)
                        tile = gemm(microkernel, batch, self.gradient.width, strides=strides)
                        c = result + (weight * self.result.stride + vector * lanes)
                        store(tile, c, self.result.stride, accumulate=top > first)

    def _rows(self, inputs: list[Ptr], gradient: Ptr, top: Int, bottom: Int) -> Iterator[Operands]:
        """Loops over rows of the gradient, and gives the GEMM's operands for each."""
        for row in loop(top, bottom):
            sample, y = self.gradient.locate(row)
            offset = self.source.offset(sample, y * self.rows.stride, 0)
            yield Operands([at + offset for at in inputs], gradient + self.gradient.offset(0, row, 0))

    def _input(self, source: Ptr, weight: Int, step: int) -> Ptr:
        """The address of the input that a filter's weight number `weight + step` meets in the first window."""
        if self.result.height == 1:
            return source + weight + step
        tap, channel = (weight + step) // self.source.channels, (weight + step) % self.source.channels
        i, j = tap // self.columns.size, tap % self.columns.size
        return source + self.source.offset(0, i * self.rows.dilation, j * self.columns.dilation) + channel


@dataclass(frozen=True)
class WinogradGradient(Kernel):
    """Transforms kc tiles of both maps, multiplies them point by point, and takes the points back to taps with GT.

    Bounds give the range of tiles of a k split, then the first channel and the first filter of the task.
    """

    result: Layout
    source: Layout
    rows: Transform
    columns: Transform
    microkernel: Microkernel
    gradient: Layout
    m_splits: int
    n_splits: int
    mc: int
    kc: int

    @property
    def label(self) -> str:
        return f"winograd {self.columns.outputs}x{self.rows.outputs} gradient"

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.gradient, self.rows, self.columns)

    @property
    def task_shape(self) -> tuple[int, int]:
        """The channels and the filters that one task takes, in whole blocks and panels."""
        channels, filters = ceil_div(self.source.padded, self.m_splits), ceil_div(self.gradient.padded, self.n_splits)
        return round_up(channels, self.mc), round_up(filters, self.microkernel.nr)

    @property
    def _point_strides(self) -> tuple[int, int, int]:
        """Elements from one point to the next in A (the inputs), B (the gradients) and C."""
        nr = self.microkernel.nr
        return odd_lines(self.kc * self.mc), odd_lines(self.kc * nr), odd_lines(self.mc * nr)

    @property
    def scratch(self) -> Sequence[tuple[int, DType]]:
        """A half-transformed tile, A, B and C."""
        (a, b, c), (channels, filters) = self._point_strides, self.task_shape
        sizes = (per_line(), channels // self.mc * a, filters // self.microkernel.nr * b, c)
        return [(size * self.tiling.points, F32) for size in sizes]

    @property
    def _tiles_per_split(self) -> int:
        return ceil_div(self.tiling.tiles, self.result.samples)

    def tasks(self, count: int) -> list[Bounds]:
        (channels, filters), tiles = self.task_shape, self.tiling.tiles
        return [
            (first, min(first + self._tiles_per_split, tiles), channel, filter)
            for first in range(0, tiles, self._tiles_per_split)
            for channel in range(0, self.source.padded, channels)
            for filter in range(0, self.gradient.padded, filters)
        ]

    def emit(self, arguments: Arguments) -> None:
        source, gradient, zeros, result = arguments.operands(4)
        first, last, first_channel, first_filter = arguments.bounds
        half, a, b, c = arguments.scratch_arrays(self.scratch)
        (a_stride, b_stride, _), points, nr = self._point_strides, self.tiling.points, self.microkernel.nr
        channels = (self.source.padded - first_channel).minimum(self.task_shape[0])
        filters = (self.gradient.padded - first_filter).minimum(self.task_shape[1])
        rows, columns = (GradientTransform(each.outputs, each.window) for each in (self.rows, self.columns))
        backward = Tiling(self.gradient, rows, columns)
        pack_a = InputTransform(self.tiling, self.source, source + first_channel, zeros, half, self.mc, a_stride)
        pack_b = InputTransform(backward, self.gradient, gradient + first_filter, zeros, half, nr, b_stride)
        result += self.result.offset(first // self._tiles_per_split, 0, first_channel) + first_filter
        for start, stop in spans(first, last, self.kc):
            for tile in loop(stop - start):
                pack_a(start + tile, 0, channels, a + tile * self.mc)
                pack_b(start + tile, 0, filters, b + tile * nr)
            for channel in loop(0, channels, self.mc):
                for filter in loop(0, filters, nr):
                    block, panel = a + channel // self.mc * (points * a_stride), b + filter // nr * (points * b_stride)
                    self._multiply(block, panel, c, stop - start)
                    real = (self.source.channels - first_channel - channel).minimum(self.mc)
                    totals = result + (channel * self.result.stride + filter)
                    self._to_taps(c, half, totals, real, (filters - filter).minimum(nr), start > first)

    def _multiply(self, a: Ptr, b: Ptr, c: Ptr, tiles: Int) -> None:
        (a_stride, b_stride, c_stride), nr = self._point_strides, self.microkernel.nr
        for point in loop(self.tiling.points):
            for channel, mr in pieces(self.mc, self.microkernel.mr):
                operands = Operands([a + (point * a_stride + channel) + row for row in range(mr)], b + point * b_stride)
                tile = gemm(replace(self.microkernel, mr=mr), [operands], tiles, strides=(self.mc, nr))
                store(tile, c + (point * c_stride + channel * nr), nr)

    def _to_taps(self, c: Ptr, half: Ptr, totals: Ptr, channels: Int, filters: Int, accumulate: Bool) -> None:
        """Emits GT c G, and stores the taps in `totals` or adds them to it."""
        rows, columns, lanes, stride = self.rows, self.columns, self.gradient.lanes, self._point_strides[2]
        height, tap_stride = rows.window.size, self.result.width * self.result.stride
        for channel in loop(channels):
            for vector in loop(0, filters, lanes):
                for j in loop(columns.points):
                    start = c + (j * stride + channel * self.microkernel.nr + vector)
                    column = start.load_many(rows.points, columns.points * stride, lanes)
                    (half + j * (height * lanes)).store_many(matvec(rows.matrices.G.T, column), lanes)
                for i in loop(height):
                    row = (half + i * lanes).load_many(columns.points, height * lanes, lanes)
                    taps = {(j, 0): tap for j, tap in enumerate(matvec(columns.matrices.G.T, row))}
                    destination = totals + (i * (len(taps) * tap_stride) + channel * self.result.stride + vector)
                    store(taps, destination, tap_stride, accumulate)
