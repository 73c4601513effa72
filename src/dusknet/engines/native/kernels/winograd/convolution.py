"""Winograd convolution: transform tiles of the input, multiply point by point, and transform back.

At each point of a transformed tile, the sum over channels is a matrix product of tiles by filters.
"""

import functools
import math
from typing import NamedTuple

from dusknet.engines.native.codegen.control_flow import loop, until, when
from dusknet.engines.native.codegen.dsl import Bool, Index, Int, Ptr, Vec
from dusknet.engines.native.kernels.base import Arguments
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.engines.native.kernels.gemm.microkernel import Sums
from dusknet.engines.native.kernels.gemm.quantization import Rows, Scaled
from dusknet.engines.native.kernels.winograd.blocking import WinogradLayout
from dusknet.engines.native.kernels.winograd.gemm_table import Itinerary
from dusknet.engines.native.kernels.winograd.output_prefetcher import Scout
from dusknet.engines.native.kernels.winograd.tiling import TileReader, odd_lines
from dusknet.engines.native.kernels.winograd.transforms import transform


class _Factors(NamedTuple):
    """Of one chunk of channels and one block of filters."""

    inputs: Ptr
    filters: Ptr
    weights: Ptr
    """As they are kept: the filters themselves, or their taps."""
    depth: Index


class Winograd(WinogradLayout):
    def emit(self, call: Arguments) -> None:
        source, weights, biases, zeros, shared = call.operands(5)
        writer = EpilogueEmitter(self.output, call)
        half, corners, products, filters, inputs = (call.scratch + offset for offset in self.scratch_offsets[:-1])
        reader = TileReader(self.tiling, self.source, source, zeros, half, self.chunk, self.input_stride)
        read = functools.partial(self._read_scaled, self.scaled, reader, filters) if self.scaled else reader.transform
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

        scout, itinerary = Scout(self, call, writer, corners), Itinerary(self, call.first)
        for block in loop(call.first_channel, call.last_channel):
            for chunk in loop(self.chunks):
                packed = weights + (block * self.chunks + chunk) * self.packed_chunk
                if not self.stored:
                    self.filters.transform(packed, filters, self.filter_stride)
                some_inputs = inputs + chunk * (self.points * self.input_stride)
                factors = _Factors(some_inputs, packed if self.stored else filters, packed, self._depth(chunk))
                for rows in itinerary.strips():
                    scout.fetch(block, chunk, itinerary.stop, rows)
                    self._multiply(itinerary, rows, factors, products, adding=chunk > 0)
            for tile in loop(call.first, call.last):
                slot = products + (tile - call.first) * self.blocks.width
                self._transform_output(slot, half, biases, writer, tile, block)

    def _read_scaled(
        self, scaled: Scaled, reader: TileReader, room: Ptr, tile: Int, first: Index, last: Index, slot: Ptr
    ) -> None:
        stride = odd_lines(self.chunk)
        for channel in loop(first, last, self.chunk):
            reader._replace(source=reader.source + channel, point_stride=stride).transform(tile, 0, self.chunk, room)
            prepared = slot + channel // self.chunk * (self.points * self.input_stride)
            sizes = self.points, self.chunk, self.source.lanes
            scaled.prepare_rows(Rows(*sizes, lambda point: room + point * stride, prepared, self.input_stride))

    def _depth(self, chunk: Int) -> Index:
        """The steps that a chunk really has."""
        if self.source.channels % self.chunk:
            return (self.source.channels - chunk * self.chunk).minimum(self.chunk)
        return self.steps

    def _multiply(self, itinerary: Itinerary, rows: int, factors: _Factors, products: Ptr, adding: Bool) -> None:
        """One chunk of channels, for one strip of tiles."""
        stop, width = itinerary.stop, self.blocks.width
        totals, zeros = (products + stop.totals).opaque(), [Vec.full(0, self.output.layout.lanes)] * self.tile.vectors
        if self.scaled:  # each point has its own scale, so they can meet only in memory
            start, panel = self._add_products(scaled := self.scaled.sums(rows, zeros), rows, itinerary, factors)
            scaled.unscale([start + (r * self.row + self.steps) for r in range(rows)], panel + self.steps * width)
            scaled.store(totals, width, adding | (stop.earlier > 0))
            return
        sums = Sums(rows, zeros)
        with when(adding):
            sums.load(totals, width)
        one_point_each = self.sums == self.points
        for _ in range(1) if one_point_each else until(lambda: itinerary.stop.earlier < 1):
            self._add_products(sums, rows, itinerary, factors)
        sums.store(totals, width)

    def _add_products(self, sums: Sums, rows: int, itinerary: Itinerary, factors: _Factors) -> tuple[Ptr, Ptr]:
        """Those of one stop. Gives where its inputs and its filters start."""
        stop, unroll = itinerary.stop, math.gcd(self.steps, self.source.channels, 4)
        start, panel = (factors.inputs + stop.inputs).opaque(), (factors.filters + stop.panel).opaque()
        inputs, weights = (factors.inputs + stop.inputs_ahead).opaque(), (factors.weights + stop.weights_ahead).opaque()
        for k in loop(0, factors.depth, unroll):
            strip = [start + k + r * self.row for r in range(rows)]
            sums.add_products(strip, range(unroll), panel + k * self.blocks.width)
            # What is needed next arrives meanwhile, a little in each turn.
            (weights + k * self.per_step).prefetch(unroll * self.per_step)
            (inputs + k * rows).prefetch(unroll * rows)
        itinerary.move_on()
        return start, panel

    def _transform_output(
        self, slot: Ptr, half: Ptr, biases: Ptr, writer: EpilogueEmitter, tile: Int, block: Int
    ) -> None:
        tiling, pooling, layout, rows, columns = self.tiling, self.pooling, self.tiling.result, self.rows, self.columns
        lanes, always_real = layout.lanes, columns.last(layout.width).outputs // pooling
        sample, y, x = tiling.corner(tile)
        for vector in loop(0, self.blocks.width, lanes):
            for scheme in tiling.schemes(rows, y, layout.height):
                for j in loop(tiling.sums(columns, x, layout.width)):
                    start = (slot + (j * self.product_stride + vector)).opaque()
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
