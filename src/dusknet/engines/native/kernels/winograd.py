"""Winograd convolution: transform tiles of the input, multiply point by point, and transform back.

At each point of a transformed tile, the sum over channels is a matrix product of tiles by filters.
"""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np

from dusknet.engines.native.dsl import Index, Int, Ptr, Vec, known, loop, select, when
from dusknet.engines.native.kernels.base import Call, Writer, ceil_div
from dusknet.engines.native.kernels.product import Sums, Tile
from dusknet.engines.native.kernels.toom_cook import Scheme, transform
from dusknet.engines.native.kernels.winograd_layout import WinogradLayout
from dusknet.graph.ops import Array

T = TypeVar("T", Vec, Array)

_INPUT_LEAD = 1024
"""Floats by which the fetching of shared inputs runs ahead of their use."""


class Winograd(WinogradLayout):
    def pack(self, weight: Array, bias: Array) -> list[Array]:
        """The filters, the biases, and a row of zeros that stands in for rows outside the map."""
        if missing := self.chunks * self.chunk - self.source.channels:
            weight = np.pad(weight, ((0, 0), (0, missing), (0, 0), (0, 0)))
        packed = self.blocks.split(weight)
        if self.stored:
            taps = np.ascontiguousarray(np.moveaxis(packed, (2, 3), (0, 1)))
            packed = np.empty((self.blocks.number, self.chunks, self.points, self.filter_stride), np.float32)
            for point, values in enumerate(self._filter_points([list(row) for row in taps])):
                packed[:, :, point] = values.reshape(self.blocks.number, self.chunks, -1)
        zeros = np.zeros(self.columns.span * self.source.stride + self.source.padded)
        return [packed, self.blocks.split(bias), zeros]

    def emit(self, call: Call) -> None:
        source, weights, biases, zeros, shared = call.operands(5)
        writer = Writer(self.output, call)
        half, products, filters, inputs = (call.scratch + offset for offset in self.scratch_offsets[:-1])
        if self.phase == "inputs":
            for tile in loop(call.first, call.last):
                slot = shared + (tile // self.group * self.inputs_size + tile % self.group * self.chunk)
                channels = (call.first_channel, call.last_channel)
                self._transform_input(source, zeros, half, slot, tile, *channels)
            return
        if self.phase == "products":
            inputs = shared + call.first // self.group * self.inputs_size
        else:
            for tile in loop(call.first, call.last):
                slot = inputs + (tile - call.first) * self.chunk
                self._transform_input(source, zeros, half, slot, tile, 0, self.source.padded)

        for block in loop(call.first_channel, call.last_channel):
            for chunk in loop(self.chunks):
                packed = weights + (block * self.chunks + chunk) * self.packed_chunk
                if not self.stored:
                    self._transform_filters(packed, filters)
                some_inputs = inputs + chunk * (self.points * self.input_stride)
                self._multiply(some_inputs, packed, filters, products, chunk, call.last - call.first)
            for tile in loop(call.first, call.last):
                slot = products + (tile - call.first) * self.blocks.width
                self._transform_output(slot, half, biases, writer, tile, block)

    def _corner(self, tile: Int) -> tuple[Int, Int]:
        """A tile's first output row and column."""
        down, across = self.tiles_down - 1, self.tiles_across - 1
        y, x = tile // self.tiles_across, tile % self.tiles_across
        if self.trimmed:
            other = tile - down
            is_other = other.within(self.tiles - 1 - down)
            y = select(is_other, other // across, tile.minimum(down))
            x = select(is_other, other % across, known(across))
        return y * self.rows.outputs, x * self.columns.outputs

    def _schemes(self, full: Scheme, start: Int, length: int) -> Iterator[Scheme]:
        """Generates the caller's loop body for each scheme that a tile may have; the right one runs."""
        last = full.last(length) if self.trimmed else full
        if last == full:
            yield full
            return
        is_last = start > length - full.outputs
        for scheme, applies in ((full, ~is_last), (last, is_last)):
            with when(applies):
                yield scheme

    def _products(self, full: Scheme, start: Int, length: int) -> Index:
        """How many points a tile has along one axis."""
        if not self.trimmed:
            return full.products
        return (length - start).minimum(full.outputs) + (full.products - full.outputs)

    def _transform_input(
        self, source: Ptr, zeros: Ptr, half: Ptr, slot: Ptr, tile: Int, first: Index, last: Index
    ) -> None:
        layout, lanes, rows, columns = self.source, self.source.lanes, self.rows, self.columns
        y, x = self._corner(tile)
        top = y * rows.window.stride - rows.window.before
        left = x * columns.window.stride - columns.window.before
        corner = source + (top * layout.width + left) * layout.stride
        lines = [
            select((top + i).within(layout.height), corner + i * layout.width * layout.stride, zeros)
            for i in range(rows.span)
        ]
        # Columns outside the map are passed over, and stay zero.
        first_real, last_real = (0 - left).maximum(0), (layout.width - left).minimum(columns.span)
        with when(last_real - first_real < columns.span):
            for cell in loop(columns.span * rows.products):
                (half + cell * lanes).store(Vec.of(0, lanes))
        for channel in loop(first, last, lanes):
            for scheme in self._schemes(rows, y, self.output.layout.height):
                for j in loop(first_real, last_real):
                    column = [(line + (j * layout.stride + channel)).load(lanes) for line in lines[: scheme.span]]
                    _store(transform(scheme.matrices.data, column), half + j * (rows.products * lanes), lanes)
            points = slot + (channel // self.chunk * (self.points * self.input_stride) + channel % self.chunk)
            for scheme in self._schemes(columns, x, self.output.layout.width):
                for i in loop(self._products(rows, y, self.output.layout.height)):
                    row = _load(half + i * lanes, rows.products * lanes, scheme.span, lanes)
                    start = points + i * (columns.products * self.input_stride)
                    _store(transform(scheme.matrices.data, row), start, self.input_stride)

    def _filter_points(self, taps: list[list[T]]) -> Iterable[T]:
        half = [transform(self.rows.matrices.filter, column) for column in zip(*taps, strict=True)]
        for row in zip(*half, strict=True):
            yield from transform(self.columns.matrices.filter, row)

    def _transform_filters(self, packed: Ptr, filters: Ptr) -> None:
        lanes, width = self.output.layout.lanes, self.blocks.width
        height, size = self.rows.window.size, self.columns.window.size
        for channel in loop(self.chunk):
            for vector in loop(0, width, lanes):
                first = packed + (channel * (height * size * width) + vector)
                taps = [_load(first + i * size * width, width, size, lanes) for i in range(height)]
                _store(self._filter_points(taps), filters + (channel * width + vector), self.filter_stride)

    def _multiply(self, inputs: Ptr, packed: Ptr, filters: Ptr, products: Ptr, chunk: Int, count: Int) -> None:
        """Adds one chunk of channels to the products of `count` tiles."""
        lanes, width, height = self.output.layout.lanes, self.blocks.width, self.tile.rows
        depth: Index = self.chunk
        if self.source.channels % self.chunk:
            depth = (self.source.channels - chunk * self.chunk).minimum(self.chunk)
        unroll = math.gcd(self.chunk, self.source.channels, 4)
        # The weights that are needed next arrive meanwhile, a little in each turn of the innermost loop.
        upcoming = packed + (self.filter_stride if self.stored else self.packed_chunk)
        per_point = self.packed_chunk // self.points
        fewest = min(self.group, *(len(tiles) for _, runs in self.runs for _, tiles in runs))
        per_channel = ceil_div(per_point, ceil_div(fewest, height) * self.chunk)

        def strip(tile: Tile, point: Int, first: Int, done: Int) -> None:
            rows = inputs + (point * self.input_stride + first * self.chunk)
            panel = (packed if self.stored else filters) + point * self.filter_stride
            fetched = upcoming + (point * per_point + done // height * (self.chunk * per_channel))
            sums = Sums(tile.rows, [Vec.of(0, lanes)] * tile.vectors)
            for k in loop(0, depth, unroll):
                sums.add_products(
                    [rows + k + r * self.chunk for r in range(tile.rows)], range(unroll), panel + k * width
                )
                (fetched + k * per_channel).prefetch(unroll * per_channel)
                if self.phase == "products":
                    (rows + k * tile.rows + _INPUT_LEAD).prefetch(unroll * tile.rows)
            totals = products + (point * self.product_stride + first * width)
            with when(chunk > 0):
                sums.add_stored(totals, width)
            _store((total for _, _, total in sums), totals, lanes)

        def strips(point: Int, start: int, count: Index, rest: int) -> None:
            whole = count // height * height
            for first in loop(start, start + whole, height):
                strip(self.tile, point, first, first - start)
            for first in loop(start + whole, start + count, height) if rest else ():
                strip(self.tile._replace(rows=rest), point, first, first - start)

        for point_rows, runs in self.runs:
            for i in loop(point_rows.start, point_rows.stop):
                for point_columns, tiles in runs:
                    for j in loop(point_columns.start, point_columns.stop):
                        present = len(tiles) if self.groups == 1 else count
                        strips(i * self.columns.products + j, tiles.start, present, len(tiles) % height)

    def _transform_output(self, slot: Ptr, half: Ptr, biases: Ptr, writer: Writer, tile: Int, block: Int) -> None:
        layout, lanes, rows, columns = self.output.layout, self.output.layout.lanes, self.rows, self.columns
        y, x = self._corner(tile)
        always_real = columns.last(layout.width).outputs
        for vector in loop(0, self.blocks.width, lanes):
            for scheme in self._schemes(rows, y, layout.height):
                for j in loop(self._products(columns, x, layout.width)):
                    start = slot + (j * self.product_stride + vector)
                    column = _load(start, columns.products * self.product_stride, scheme.products, lanes)
                    _store(transform(scheme.matrices.result, column), half + j * (rows.outputs * lanes), lanes)
            bias = (biases + (block * self.blocks.width + vector)).load(lanes)
            channel = self.blocks.start(block) + vector
            for scheme in self._schemes(columns, x, layout.width):
                for i in loop((layout.height - y).minimum(rows.outputs)):
                    row = _load(half + i * lanes, rows.outputs * lanes, scheme.products, lanes)
                    values, pixel = transform(scheme.matrices.result, row), (y + i) * layout.width + x
                    for step in range(always_real):
                        writer.write(values[step] + bias, pixel, channel, step)
                    with when(x + (columns.outputs - 1) < layout.width):
                        for step in range(always_real, scheme.outputs):
                            writer.write(values[step] + bias, pixel, channel, step)


def _load(start: Ptr, stride: int, count: int, lanes: int) -> list[Vec]:
    return [(start + i * stride).load(lanes) for i in range(count)]


def _store(vectors: Iterable[Vec], start: Ptr, stride: int) -> None:
    for i, vector in enumerate(vectors):
        (start + i * stride).store(vector)
