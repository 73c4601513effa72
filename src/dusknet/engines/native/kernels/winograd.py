"""Winograd convolution: transform tiles of the input, multiply point by point, and transform back.

At each point of a transformed tile, the sum over channels is a matrix product of tiles by filters.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dusknet.engines.native.dsl import Index, Int, Ptr, Vec, loop, pieces, when
from dusknet.engines.native.kernels import int16
from dusknet.engines.native.kernels.base import Call, Writer, ceil_div
from dusknet.engines.native.kernels.product import Sums
from dusknet.engines.native.kernels.scout import Scout
from dusknet.engines.native.kernels.tiling import TileReader, odd_lines
from dusknet.engines.native.kernels.toom_cook import transform
from dusknet.engines.native.kernels.winograd_layout import WinogradLayout

_INPUT_LEAD = 1024
"""Floats by which the fetching of shared inputs runs ahead of their use."""

_Scouting = Callable[[Int, Int, Int, int], None]


class _Point(NamedTuple):
    """Its number among the inputs and among the filters."""

    input: Int
    filter: Int


class Winograd(WinogradLayout):
    def emit(self, call: Call) -> None:
        source, weights, biases, zeros, shared = call.operands(5)
        writer = Writer(self.output, call)
        half, corners, products, filters, inputs = (call.scratch + offset for offset in self.scratch_offsets[:-1])
        reader = TileReader(self.tiling, self.source, source, zeros, half, self.chunk, self.input_stride)
        read = functools.partial(self._read_rounded, reader, filters) if self.int16 else reader.transform
        if self.phase == "inputs":
            for tile in loop(call.first, call.last):
                slot = shared + (tile // self.group * self.inputs_size + tile % self.group * self.row)
                read(tile, call.first_channel, call.last_channel, slot)
            return
        if self.phase == "products":
            inputs = shared + call.first // self.group * self.inputs_size
        else:
            for tile in loop(call.first, call.last):
                read(tile, 0, self.source.padded, inputs + (tile - call.first) * self.row)

        scout = Scout(self, call, writer, corners)
        for block in loop(call.first_channel, call.last_channel):
            for chunk in loop(self.chunks):
                packed = weights + (block * self.chunks + chunk) * self.packed_chunk
                if not self.stored:
                    self.filters.transform(packed, filters, self.filter_stride)
                some_inputs = inputs + chunk * (self.points * self.input_stride)
                scouting = functools.partial(scout.fetch, block, chunk)
                self._multiply(some_inputs, packed, filters, products, chunk, call.last - call.first, scouting)
            for tile in loop(call.first, call.last):
                slot = products + (tile - call.first) * self.blocks.width
                self._transform_output(slot, half, biases, writer, tile, block)

    def _read_rounded(self, reader: TileReader, room: Ptr, tile: Int, first: Index, last: Index, slot: Ptr) -> None:
        stride = odd_lines(self.chunk)
        for channel in loop(first, last, self.chunk):
            reader._replace(source=reader.source + channel, point_stride=stride).transform(tile, 0, self.chunk, room)
            rows = slot + channel // self.chunk * (self.points * self.input_stride)
            for point in loop(self.points):
                (rows + (point * self.input_stride + self.row)).claim()
                int16.round_row(room + point * stride, rows + point * self.input_stride, self.chunk, self.source.lanes)

    def _multiply(
        self, inputs: Ptr, packed: Ptr, filters: Ptr, products: Ptr, chunk: Int, count: Int, scouting: _Scouting
    ) -> None:
        """Adds one chunk of channels to the products of `count` tiles."""
        lanes, width, height = self.output.layout.lanes, self.blocks.width, self.tile.rows
        steps = self.chunk // 2 if self.int16 else self.chunk
        depth: Index = steps
        if self.source.channels % self.chunk:
            depth = (self.source.channels - chunk * self.chunk).minimum(self.chunk)
        unroll = math.gcd(steps, self.source.channels, 4)
        # The weights that are needed next arrive meanwhile, a little in each turn of the innermost loop.
        upcoming = packed + (self.filter_stride if self.stored else self.packed_chunk)
        per_point = self.packed_chunk // (self.filter_points if self.stored else self.points)
        fewest = min(self.group, *(len(tiles) for _, runs in self.tiling.runs for _, tiles in runs))
        per_step = ceil_div(per_point, ceil_div(fewest, height) * steps)

        def add_products(sums: Sums, rows: int, point: _Point, first: Int, done: Int) -> None:
            start = inputs + (point.input * self.input_stride + first * self.row)
            panel = (packed if self.stored else filters) + point.filter * self.filter_stride
            turn, strip = point.filter if self.stored else point.input, (done + (height - 1)) // height
            fetched = upcoming + (turn * per_point + strip * (steps * per_step))
            for k in loop(0, depth, unroll):
                sums.add_products([start + k + r * self.row for r in range(rows)], range(unroll), panel + k * width)
                (fetched + k * per_step).prefetch(unroll * per_step)
                if self.phase == "products":
                    (start + k * rows + _INPUT_LEAD).prefetch(unroll * rows)
            if isinstance(sums, int16.PairSums):
                sums.to_floats([start + (r * self.row + steps) for r in range(rows)], panel + steps * width)

        zeros = [Vec.of(0, lanes)] * self.tile.vectors
        for i, j, tiles in self._sums():
            for done, rows in self._strips(len(tiles), count):
                first = done + tiles.start
                totals = products + ((i * self.columns.sums + j) * self.product_stride + first * width)
                scouting(i, j, first, rows)
                if self.int16:  # each point has its own scale, so they can meet only in memory
                    for point in self._points_of(i, j):
                        add_products(sums := int16.PairSums(rows, zeros), rows, point, first, done)
                        sums.store(totals, width, adding=(chunk > 0) | (point.input > i * self.columns.products + j))
                    continue
                floats = Sums(rows, zeros)
                for point in self._points_of(i, j):
                    add_products(floats, rows, point, first, done)
                floats.store(totals, width, adding=chunk > 0)

    def _sums(self) -> Iterator[tuple[Int, Int, range]]:
        """A loop over the sums, which gives each one's row and column, and the tiles that have it."""
        for point_rows, runs in self.tiling.runs:
            for i in loop(point_rows.start, min(point_rows.stop, self.rows.sums)):
                for point_columns, tiles in runs:
                    for j in loop(point_columns.start, min(point_columns.stop, self.columns.sums)):
                        yield i, j, tiles

    def _strips(self, tiles: int, in_group: Int) -> Iterator[tuple[Int, int]]:
        """A loop over a group's share of that many tiles, which gives each strip's start and height."""
        height = self.tile.rows
        if self.groups == 1:
            yield from pieces(tiles, height)
            return
        whole = in_group // height * height
        for first in loop(0, whole, height):
            yield first, height
        for first in loop(whole, in_group, height) if tiles % height else ():
            yield first, tiles % height

    def _points_of(self, i: Int, j: Int) -> Iterator[_Point]:
        """A loop over those that add up to one sum."""
        rows, columns = self.rows, self.columns
        for row in rows.products_in(i):
            for column in columns.products_in(j):
                filter_point = rows.filter_of(row) * columns.filters + columns.filter_of(column)
                yield _Point(row * columns.products + column, filter_point)

    def _transform_output(self, slot: Ptr, half: Ptr, biases: Ptr, writer: Writer, tile: Int, block: Int) -> None:
        layout, lanes, rows, columns = self.output.layout, self.output.layout.lanes, self.rows, self.columns
        tiling, always_real = self.tiling, columns.last(layout.width).outputs
        sample, y, x = tiling.corner(tile)
        for vector in loop(0, self.blocks.width, lanes):
            for scheme in tiling.schemes(rows, y, layout.height):
                for j in loop(tiling.products(columns, x, layout.width) if tiling.trimmed else columns.sums):
                    start = slot + (j * self.product_stride + vector)
                    column = start.load_many(scheme.sums, columns.sums * self.product_stride, lanes)
                    (half + j * (rows.outputs * lanes)).store_many(transform(scheme.interpolation, column), lanes)
            bias = (biases + (block * self.blocks.width + vector)).load(lanes)
            channel = self.blocks.start(block) + vector
            for scheme in tiling.schemes(columns, x, layout.width):
                for i in loop((layout.height - y).minimum(rows.outputs)):
                    row = (half + i * lanes).load_many(scheme.sums, rows.outputs * lanes, lanes)
                    values = list(transform(scheme.interpolation, row, bias))
                    pixel = x + layout.pixel(sample, y + i, 0)
                    for step in range(always_real):
                        writer.write(values[step], pixel, channel, step)
                    with when(x + (columns.outputs - 1) < layout.width):
                        for step in range(always_real, scheme.outputs):
                            writer.write(values[step], pixel, channel, step)
