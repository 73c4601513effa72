"""The gradients of dense convolutions' weights: products of inputs by gradients, summed over all positions.

Each task sums its own share of the positions, so results do not depend on which thread runs what. They go to
a map of [share][tap][channel][filter].
"""

import itertools
from dataclasses import dataclass

from dusknet.engines.native.codegen.control_flow import loop, pieces, spans, when
from dusknet.engines.native.codegen.dsl import Bool, Int, Ptr, Vec
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Arguments, Bounds, Kernel, Layout, ceil_div, divide
from dusknet.engines.native.kernels.gemm.microkernel import Sums, Tile
from dusknet.engines.native.kernels.winograd.tiling import TileReader, Tiling, odd_lines
from dusknet.engines.native.kernels.winograd.transforms import BackwardScheme, Scheme, transform
from dusknet.graph.ops import Window

_RUN = 64
"""Pixels whose inputs and gradients stay in the first cache."""


@dataclass(frozen=True)
class DirectGradient(Kernel):
    """The source already has its padding. Parts give a range of lines, their share, and a slice."""

    result: Layout
    source: Layout
    gradient: Layout
    rows: Window
    columns: Window
    tile: Tile
    slices: int
    """Into which the taps and channels are cut."""

    label = "direct gradient"

    @property
    def _weights(self) -> int:
        """Of one filter."""
        return self.result.height * self.result.width

    def parts(self, threads: int) -> list[Bounds]:
        shares = enumerate(divide(self.gradient.lines, self.result.samples))
        return [(*lines, share, piece) for share, lines in shares for piece in range(self.slices)]

    def emit(self, call: Arguments) -> None:
        source, gradient, result = call.operands(3)
        first, last, share, piece = call.part
        result += self.result.offset(share, 0, 0)
        step = ceil_div(_RUN, self.gradient.width)
        for top, bottom in spans(first, last, step):
            for vector, vectors in pieces(self.gradient.vectors, self.tile.vectors):
                for weight, rows in pieces(self._weights, self.tile.rows):
                    with when((weight * self.slices // self._weights).compare("==", piece)):
                        channel = vector * self.gradient.lanes
                        sums = self._sum(Tile(rows, vectors), source, gradient + channel, weight, top, bottom)
                        totals = result + (weight * self.result.stride + channel)
                        sums.store(totals, self.result.stride, adding=top > first)

    def _sum(self, tile: Tile, source: Ptr, gradient: Ptr, weight: Int, top: Int, bottom: Int) -> Sums:
        sums = Sums(tile.rows, [Vec.full(0, self.gradient.lanes)] * tile.vectors)
        inputs = [self._input(source, weight, row) for row in range(tile.rows)]
        for line in loop(top, bottom):
            sample, y = self.gradient.locate(line)
            corner = self.source.offset(sample, y * self.rows.stride, 0)
            gradients = gradient + line * (self.gradient.width * self.gradient.stride)
            for x in loop(self.gradient.width):
                window = x * (self.columns.stride * self.source.stride) + corner
                sums.add_products([at + window for at in inputs], [0], gradients + x * self.gradient.stride)
        return sums

    def _input(self, source: Ptr, weight: Int, step: int) -> Ptr:
        """What a weight meets in the first window."""
        if self.result.height == 1:
            return source + weight + step
        tap, channel = (weight + step) // self.source.channels, (weight + step) % self.source.channels
        i, j = tap // self.columns.size, tap % self.columns.size
        return source + self.source.offset(0, i * self.rows.dilation, j * self.columns.dilation) + channel


@dataclass(frozen=True)
class WinogradGradient(Kernel):
    """Transforms a group of tiles of both maps, multiplies point by point, and takes the points back to taps.

    Parts give a range of tiles, which is a share, and a first channel and filter.
    """

    result: Layout
    source: Layout
    gradient: Layout
    rows: Scheme
    columns: Scheme
    tile: Tile
    group: int
    chunk: int
    channels: int
    filters: int
    """These two: how many one task takes, in whole chunks and blocks."""

    @property
    def label(self) -> str:
        return f"winograd {self.columns.outputs}x{self.rows.outputs} gradient"

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.gradient, self.rows, self.columns)

    @property
    def width(self) -> int:
        return self.tile.vectors * self.gradient.lanes

    @property
    def _strides(self) -> tuple[int, int, int]:
        """From point to point, among the inputs, the gradients and the products."""
        return (
            odd_lines(self.group * self.chunk),
            odd_lines(self.group * self.width),
            odd_lines(self.chunk * self.width),
        )

    @property
    def _scratch_offsets(self) -> list[int]:
        """Of a half-transformed tile, the inputs, the gradients, the products, and the end."""
        inputs, gradients, products = self._strides
        sizes = (LINE, self.channels // self.chunk * inputs, self.filters // self.width * gradients, products)
        return [0, *itertools.accumulate(size * self.tiling.points for size in sizes)]

    @property
    def scratch(self) -> int:
        return self._scratch_offsets[-1]

    @property
    def _share(self) -> int:
        return ceil_div(self.tiling.count, self.result.samples)

    def parts(self, threads: int) -> list[Bounds]:
        return [
            (first, min(first + self._share, self.tiling.count), channel, filter)
            for first in range(0, self.tiling.count, self._share)
            for channel in range(0, self.source.padded, self.channels)
            for filter in range(0, self.gradient.padded, self.filters)
        ]

    def emit(self, call: Arguments) -> None:
        source, gradient, zeros, result = call.operands(4)
        first, last, first_channel, first_filter = call.part
        half, inputs, gradients, products = (call.scratch + offset for offset in self._scratch_offsets[:-1])
        (input_stride, gradient_stride, _), points = self._strides, self.tiling.points
        channels = (self.source.padded - first_channel).minimum(self.channels)
        filters = (self.gradient.padded - first_filter).minimum(self.filters)
        rows, columns = (BackwardScheme(scheme.outputs, scheme.window) for scheme in (self.rows, self.columns))
        backward = Tiling(self.gradient, rows, columns)
        read_input = TileReader(self.tiling, self.source, source + first_channel, zeros, half, self.chunk, input_stride)
        read_gradient = TileReader(
            backward, self.gradient, gradient + first_filter, zeros, half, self.width, gradient_stride
        )
        result += self.result.offset(first // self._share, 0, first_channel) + first_filter
        for start in loop(first, last, self.group):
            count = (last - start).minimum(self.group)
            for tile in loop(count):
                read_input.transform(start + tile, 0, channels, inputs + tile * self.chunk)
                read_gradient.transform(start + tile, 0, filters, gradients + tile * self.width)
            for channel in loop(0, channels, self.chunk):
                for filter in loop(0, filters, self.width):
                    some_inputs = inputs + channel // self.chunk * (points * input_stride)
                    some_gradients = gradients + filter // self.width * (points * gradient_stride)
                    self._multiply(some_inputs, some_gradients, products, count)
                    real = (self.source.channels - first_channel - channel).minimum(self.chunk)
                    totals = result + (channel * self.result.stride + filter)
                    self._to_taps(products, half, totals, real, (filters - filter).minimum(self.width), start > first)

    def _multiply(self, inputs: Ptr, gradients: Ptr, products: Ptr, count: Int) -> None:
        input_stride, gradient_stride, product_stride = self._strides
        for point in loop(self.tiling.points):
            for channel, rows in pieces(self.chunk, self.tile.rows):
                sums = Sums(rows, [Vec.full(0, self.gradient.lanes)] * self.tile.vectors)
                for tile in loop(count):
                    first = inputs + (point * input_stride + channel) + tile * self.chunk
                    panel = gradients + point * gradient_stride + tile * self.width
                    sums.add_products([first + row for row in range(rows)], [0], panel)
                sums.store(products + (point * product_stride + channel * self.width), self.width)

    def _to_taps(self, products: Ptr, half: Ptr, totals: Ptr, channels: Int, filters: Int, adds: Bool) -> None:
        rows, columns, lanes, stride = self.rows, self.columns, self.gradient.lanes, self._strides[2]
        height, tap_stride = rows.window.size, self.result.width * self.result.stride
        for channel in loop(channels):
            for vector in loop(0, filters, lanes):
                for j in loop(columns.products):
                    start = products + (j * stride + channel * self.width + vector)
                    column = start.load_many(rows.products, columns.products * stride, lanes)
                    (half + j * (height * lanes)).store_many(transform(rows.matrices.filter.T, column), lanes)
                for i in loop(height):
                    row = (half + i * lanes).load_many(columns.products, height * lanes, lanes)
                    taps = list(transform(columns.matrices.filter.T, row))
                    line = totals + (i * (len(taps) * tap_stride) + channel * self.result.stride + vector)
                    with when(adds):
                        earlier = line.load_many(len(taps), tap_stride, lanes)
                        line.store_many(map(Vec.__add__, taps, earlier), tap_stride)
                    with when(~adds):
                        line.store_many(taps, tap_stride)
