"""Winograd convolution: transform tiles of the input, multiply point by point, and transform back.

At each point of a transformed tile, the sum over channels is a matrix product of tiles by filters.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from dusknet.engines.native.dsl import Index, Int, Ptr, Vec, loop, loops, pieces, when
from dusknet.engines.native.kernels import int16
from dusknet.engines.native.kernels.base import Call, ceil_div
from dusknet.engines.native.kernels.product import Sums
from dusknet.engines.native.kernels.scout import Scout
from dusknet.engines.native.kernels.tiling import TileReader, odd_lines
from dusknet.engines.native.kernels.toom_cook import transform
from dusknet.engines.native.kernels.winograd_layout import WinogradLayout
from dusknet.engines.native.kernels.writer import Writer

_Scouting = Callable[[Int, Int, Int, int], None]


class _Point(NamedTuple):
    """Its number among the inputs and among the filters."""

    input: Int
    filter: Int


class _Strip(NamedTuple):
    """Some tiles at the sum (i, j), and how many of that sum's were done before."""

    i: Int
    j: Int
    first: Int
    rows: int
    done: Int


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
                self._multiply(some_inputs, packed, filters, products, chunk, call, scouting)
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
        self, inputs: Ptr, packed: Ptr, filters: Ptr, products: Ptr, chunk: Int, call: Call, scouting: _Scouting
    ) -> None:
        """Adds one chunk of channels to the products of the call's tiles."""
        lanes, width, height = self.output.layout.lanes, self.blocks.width, self.tile.rows
        steps = self.chunk // 2 if self.int16 else self.chunk
        depth: Index = steps
        if self.source.channels % self.chunk:
            depth = (self.source.channels - chunk * self.chunk).minimum(self.chunk)
        unroll = math.gcd(steps, self.source.channels, 4)
        # The inputs and weights that are needed next arrive meanwhile, a little in each turn of the innermost loop.
        upcoming = packed + (self.filter_stride if self.stored else self.packed_chunk)
        per_point = self.packed_chunk // (self.filter_points if self.stored else self.points)
        fewest = min(self.group, *(len(tiles) for _, runs in self.tiling.runs for _, tiles in runs))
        per_step = ceil_div(per_point, ceil_div(fewest, height) * steps)

        def add_products(sums: Sums, rows: int, point: _Point, first: Int, done: Int) -> None:
            start = inputs + (point.input * self.input_stride + first * self.row)
            panel = (packed if self.stored else filters) + point.filter * self.filter_stride
            turn, strip = point.filter if self.stored else point.input, (done + (height - 1)) // height
            fetched = upcoming + (turn * per_point + strip * (steps * per_step))
            start, panel, fetched = start.pinned(), panel.pinned(), fetched.pinned()
            for k in loop(0, depth, unroll):
                sums.add_products([start + k + r * self.row for r in range(rows)], range(unroll), panel + k * width)
                (fetched + k * per_step).prefetch(unroll * per_step)
                (start + k * rows + self.input_stride).prefetch(unroll * rows)
            if isinstance(sums, int16.PairSums):
                sums.to_floats([start + (r * self.row + steps) for r in range(rows)], panel + steps * width)

        zeros = [Vec.of(0, lanes)] * self.tile.vectors
        for i, j, first, rows, done in self._strips_of_all() if self.groups == 1 else self._strips_of_group(call):
            totals = products + ((i * self.columns.sums + j) * self.product_stride + first * width)
            scouting(i, j, first, rows)
            if self.int16:  # each point has its own scale, so they can meet only in memory
                earliest = self.rows.products_before(i) * self.columns.products + self.columns.products_before(j)
                for point in self._points_of(i, j):
                    add_products(sums := int16.PairSums(rows, zeros), rows, point, first, done)
                    sums.store(totals, width, adding=(chunk > 0) | (point.input > earliest))
                continue
            floats = Sums(rows, zeros)
            for point in self._points_of(i, j):
                add_products(floats, rows, point, first, done)
            floats.store(totals, width, adding=chunk > 0)

    def _strips_of_all(self) -> Iterator[_Strip]:
        """A loop over the sums, and over even strips of the tiles that have each."""
        for sum_rows, runs in self.tiling.runs:
            for i in loop(sum_rows.start, sum_rows.stop):
                for sum_columns, tiles in runs:
                    for j in loop(sum_columns.start, sum_columns.stop):
                        for done, rows in pieces(len(tiles), self.tile.rows):
                            yield _Strip(i, j, done + tiles.start, rows, done)

    def _strips_of_group(self, call: Call) -> Iterator[_Strip]:
        """Groups share their code, so their strips lie in fixed places, and may take some tiles for nothing."""
        height = self.tile.rows
        whole = (call.last - call.first) // height * height
        for i, j in loops(self.rows.sums, self.columns.sums):
            start, stop = ((end.minimum(call.last) - call.first).maximum(0) for end in self.tiling.having(i, j))
            start = start // height * height
            for first in loop(start, stop.minimum(whole), height):
                yield _Strip(i, j, first, height, first - start)
            for first in loop(whole, stop, height) if self.tiles % height else ():
                yield _Strip(i, j, first, self.tiles % height, first - start)

    def _points_of(self, i: Int, j: Int) -> Iterator[_Point]:
        """A loop over those that add up to one sum."""
        rows, columns = self.rows, self.columns
        for row, filter_row in rows.products_in(i):
            for column, filter_column in columns.products_in(j):
                yield _Point(row * columns.products + column, filter_row * columns.filters + filter_column)

    def _transform_output(self, slot: Ptr, half: Ptr, biases: Ptr, writer: Writer, tile: Int, block: Int) -> None:
        tiling, pooling, layout, rows, columns = self.tiling, self.pooling, self.tiling.result, self.rows, self.columns
        lanes, always_real = layout.lanes, columns.last(layout.width).outputs // pooling
        sample, y, x = tiling.corner(tile)
        for vector in loop(0, self.blocks.width, lanes):
            for scheme in tiling.schemes(rows, y, layout.height):
                for j in loop(tiling.sums(columns, x, layout.width)):
                    start = (slot + (j * self.product_stride + vector)).pinned()
                    column = start.load_many(scheme.sums, columns.sums * self.product_stride, lanes)
                    (half + j * (rows.outputs * lanes)).store_many(transform(scheme.interpolation, column), lanes)
            bias = (biases + (block * self.blocks.width + vector)).load(lanes)
            channel = self.blocks.start(block) + vector
            for scheme in tiling.schemes(columns, x, layout.width):
                for i in loop(0, (layout.height - y).minimum(rows.outputs), pooling):
                    starts = (half + (i + line) * lanes for line in range(pooling))
                    lines = (start.load_many(scheme.sums, rows.outputs * lanes, lanes) for start in starts)
                    values = _pooled([list(transform(scheme.interpolation, line, bias)) for line in lines])
                    pixel = x // pooling + self.output.layout.pixel(sample, (y + i) // pooling, 0)
                    for step in range(always_real):
                        writer.write(values[step], pixel, channel, step)
                    with when(x + (columns.outputs - 1) < layout.width):
                        for step in range(always_real, len(values)):
                            writer.write(values[step], pixel, channel, step)


def _pooled(lines: list[list[Vec]]) -> list[Vec]:
    """The largest of each square, whose side is the number of lines."""
    side = len(lines)
    squares = ([value for line in lines for value in line[x : x + side]] for x in range(0, len(lines[0]), side))
    return [functools.reduce(Vec.maximum, square) for square in squares]
