"""Winograd convolution: transform tiles of the input, multiply point by point, and transform back.

At each point of a transformed tile, the sum over channels is a matrix product of tiles by filters.
Tiles go through in groups. Memory holds, with a spare line after each point against cache conflicts:

    inputs    [chunk of channels][point][tile][channel]
    filters   [block][chunk of channels][point][channel][filter]
    products  [point][tile][filter]
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dusknet.engines.native.dsl import Index, Int, Ptr, Vec, known, loop, select, stack, when
from dusknet.engines.native.kernels.base import (
    Call, Kernel, Layout, Output, Part, Writer, ceil_div, divide, grid, round_up, task_count,
)  # fmt: skip
from dusknet.engines.native.kernels.product import Blocks, Sums, Tile
from dusknet.engines.native.kernels.toom_cook import Scheme, T, transform
from dusknet.engines.native.target import LINE
from dusknet.graph.ops import Array


def _odd_lines(floats: int) -> int:
    return (ceil_div(floats, LINE) | 1) * LINE


@dataclass(frozen=True)
class Winograd(Kernel):
    """Parts count tiles, and blocks of filters."""

    output: Output
    source: Layout
    rows: Scheme
    columns: Scheme
    tile: Tile
    group: int
    """Tiles that go through together."""
    chunk: int
    """Channels that go through together."""
    stored: bool
    """Whether filters are transformed once, or afresh for each group, which reads far less memory."""
    phase: Literal["all", "inputs", "products"] = "all"
    """Few tiles cannot occupy every thread. Then one step transforms them and the next shares out filters."""

    @property
    def label(self) -> str:
        return f"winograd {self.columns.outputs}x{self.rows.outputs}" + " inputs" * (self.phase == "inputs")

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.output.layout, self.tile.vectors)

    @property
    def tiles_across(self) -> int:
        return ceil_div(self.output.layout.width, self.columns.outputs)

    @property
    def tiles(self) -> int:
        return self.tiles_across * ceil_div(self.output.layout.height, self.rows.outputs)

    @property
    def points(self) -> int:
        return self.rows.products * self.columns.products

    @property
    def chunks(self) -> int:
        return ceil_div(self.source.channels, self.chunk)

    @property
    def input_stride(self) -> int:
        return _odd_lines(self.group * self.chunk)

    @property
    def filter_stride(self) -> int:
        return self.chunk * self.blocks.width + (0 if self.stored else LINE)

    @property
    def product_stride(self) -> int:
        return _odd_lines(self.group * self.blocks.width)

    @property
    def inputs_size(self) -> int:
        """For one group."""
        return self.chunks * self.points * self.input_stride

    @property
    def scratch(self) -> int:
        per_point = 2 * LINE + self.product_stride + (0 if self.stored else self.filter_stride)
        return self.points * per_point + (self.inputs_size if self.phase == "all" else 0)

    def pack(self, weight: Array, bias: Array) -> list[Array]:
        """The filters, the biases, and a row of zeros that stands in for rows outside the map."""
        missing = self.chunks * self.chunk - self.source.channels
        packed = self.blocks.split(np.pad(weight, ((0, 0), (0, missing), (0, 0), (0, 0))) if missing else weight)
        if self.stored:
            taps = np.moveaxis(packed, (2, 3), (0, 1))
            points = np.array(self._transform_filter([list(row) for row in taps]))
            packed = points.reshape(self.points, self.blocks.number, self.chunks, -1).transpose(1, 2, 0, 3)
        zeros = np.zeros(self.columns.span * self.source.stride + self.source.padded)
        return [packed, self.blocks.split(bias), zeros]

    def parts(self, threads: int) -> list[Part]:
        blocks = self.blocks.number
        if self.phase == "inputs":
            count = task_count(4 * self.tiles * self.points * self.source.vectors, threads)
            tiles = divide(self.tiles, count)
            return grid(tiles, divide(self.source.padded, count // len(tiles), max(LINE, self.source.lanes)))
        groups = [(first, min(first + self.group, self.tiles)) for first in range(0, self.tiles, self.group)]
        return grid(groups, divide(blocks, 1 if self.phase == "all" else 32 * threads))

    def emit(self, call: Call) -> None:
        source, weights, biases, zeros = call.operands(4)
        shared, writer = call.operand(), Writer(self.output, call)
        half, products = call.scratch, call.scratch + self.points * LINE * 2
        filters = products + self.points * self.product_stride
        if self.phase == "all":
            inputs = filters + (0 if self.stored else self.points * self.filter_stride)
            for tile in loop(call.first, call.last):
                slot = inputs + (tile - call.first) * self.chunk
                self._transform_input(half, source, zeros, tile, slot, 0, self.source.padded)
        elif self.phase == "inputs":
            for tile in loop(call.first, call.last):
                slot = shared + (tile // self.group * self.inputs_size + tile % self.group * self.chunk)
                self._transform_input(half, source, zeros, tile, slot, call.first_channel, call.last_channel)
            return
        else:
            inputs = shared + call.first // self.group * self.inputs_size

        for block in loop(call.first_channel, call.last_channel):
            for chunk in loop(self.chunks):
                self._multiply_chunk(inputs, weights, filters, products, block, chunk, call.last - call.first)
            for tile in loop(call.first, call.last):
                slot = products + (tile - call.first) * self.blocks.width
                self._transform_output(half, slot, biases + block * self.blocks.width, writer, tile, block)

    def _corner(self, tile: Int) -> tuple[Int, Int]:
        """A tile's first output row and column."""
        return tile // self.tiles_across * self.rows.outputs, tile % self.tiles_across * self.columns.outputs

    def _transform_input(self, half: Ptr, source: Ptr, zeros: Ptr, tile: Int, slot: Ptr, first: Index, last: Index) -> None:
        layout, lanes, rows, columns = self.source, self.source.lanes, self.rows, self.columns
        y, x = self._corner(tile)
        top, left = y * rows.window.stride - rows.window.before, x * columns.window.stride - columns.window.before
        corner = source + (top * layout.width + left) * layout.stride
        lines = [
            select((top + i).within(layout.height), corner + i * layout.width * layout.stride, zeros)
            for i in range(rows.span)
        ]
        first_real, last_real = (0 - left).maximum(0), (layout.width - left).minimum(columns.span)
        with when(last_real - first_real < columns.span):
            for cell in loop(columns.span * rows.products):
                (half + cell * lanes).store(Vec.of(0, lanes))
        for channel in loop(first, last, lanes):
            for j in loop(first_real, last_real):
                column = [(line + (j * layout.stride + channel)).load(lanes) for line in lines]
                for i, value in enumerate(transform(rows.matrices.data, column)):
                    (half + j * (rows.products * lanes) + i * lanes).store(value)
            destination = slot + (channel // self.chunk * (self.points * self.input_stride) + channel % self.chunk)
            for i in loop(rows.products):
                row = [(half + i * lanes + j * rows.products * lanes).load(lanes) for j in range(columns.span)]
                points = destination + i * (columns.products * self.input_stride)
                for j, value in enumerate(transform(columns.matrices.data, row)):
                    (points + j * self.input_stride).store(value)

    def _transform_filter(self, taps: list[list[T]]) -> list[T]:
        half = [transform(self.rows.matrices.filter, column) for column in zip(*taps, strict=True)]
        return [point for row in zip(*half, strict=True) for point in transform(self.columns.matrices.filter, row)]

    def _multiply_chunk(
        self, inputs: Ptr, weights: Ptr, filters: Ptr, products: Ptr, block: Int, chunk: Int, count: Int
    ) -> None:
        lanes, width = self.output.layout.lanes, self.blocks.width
        height, size = self.rows.window.size, self.columns.window.size
        packed_chunk = self.chunk * width * (self.points if self.stored else height * size)
        weights += (block * self.chunks + chunk) * packed_chunk
        if self.stored:
            filters = weights
        else:
            for channel in loop(self.chunk):
                for vector in loop(0, width, lanes):
                    first = weights + (channel * (height * size * width) + vector)
                    taps = [[(first + (i * size + j) * width).load(lanes) for j in range(size)] for i in range(height)]
                    for point, value in enumerate(self._transform_filter(taps)):
                        (filters + (channel * width + vector) + point * self.filter_stride).store(value)

        depth: Index = self.chunk
        if self.source.channels % self.chunk:
            depth = (self.source.channels - chunk * self.chunk).minimum(self.chunk)
        strips = ceil_div(self.group, self.tile.rows)
        # While this chunk is multiplied, the next one's weights arrive a few lines with every strip.
        lead = packed_chunk if not self.stored else self.filter_stride
        share = round_up(ceil_div(packed_chunk, self.points * strips), LINE)
        for point in loop(self.points):
            rows = inputs + (chunk * self.points + point) * self.input_stride
            panel, sums = filters + point * self.filter_stride, products + point * self.product_stride
            upcoming = weights + lead + point * (packed_chunk // self.points)

            def strip(tile: Tile, first: Int) -> None:
                self._multiply_strip(
                    tile, rows + first * self.chunk, panel, sums + first * width, depth, chunk,
                    upcoming + first // self.tile.rows * share, share,
                )  # fmt: skip

            whole = count // self.tile.rows * self.tile.rows
            for first in loop(0, whole, self.tile.rows):
                strip(self.tile, first)
            if rest := self.tiles % self.tile.rows:
                with when(whole < count):
                    strip(self.tile._replace(rows=rest), whole)

    def _multiply_strip(
        self, tile: Tile, inputs: Ptr, filters: Ptr, products: Ptr, depth: Index, chunk: Int,
        upcoming: Ptr, share: int,
    ) -> None:  # fmt: skip
        lanes, width = self.output.layout.lanes, self.blocks.width
        sums = Sums(tile, lambda r, v: Vec.of(0, lanes))
        unroll = math.gcd(self.chunk, self.source.channels, 4)
        for k in loop(0, depth, unroll):
            rows = [inputs + k + row * self.chunk for row in range(tile.rows)]
            sums.add_products(rows, range(unroll), filters + k * width)
            each = ceil_div(share * unroll, self.chunk)
            for line in range(0, each, LINE):
                (upcoming + k // unroll * each + line).prefetch()
            if self.phase == "products":
                for line in range(0, unroll * tile.rows, LINE):
                    (inputs + (k * tile.rows + 1024 + line)).prefetch()
        with when(chunk > 0):
            sums.add_stored(products, width)
        for row, vector, total in sums:
            (products + (row * width + vector * lanes)).store(total)

    def _transform_output(self, half: Ptr, slot: Ptr, biases: Ptr, writer: Writer, tile: Int, block: Int) -> None:
        layout, lanes, rows, columns = self.output.layout, self.output.layout.lanes, self.rows, self.columns
        y, x = self._corner(tile)
        always_real = layout.width % columns.outputs or columns.outputs
        for vector in loop(0, self.blocks.width, lanes):
            for j in loop(columns.products):
                first = slot + (j * self.product_stride + vector)
                column = [(first + i * columns.products * self.product_stride).load(lanes) for i in range(rows.products)]
                for i, value in enumerate(transform(rows.matrices.result, column)):
                    (half + j * (rows.outputs * lanes) + i * lanes).store(value)
            bias, channel = (biases + vector).load(lanes), self.blocks.start(block) + vector
            for i in loop((layout.height - y).minimum(rows.outputs)):
                row = [(half + i * lanes + j * rows.outputs * lanes).load(lanes) for j in range(columns.products)]
                values, pixel = transform(columns.matrices.result, row), (y + i) * layout.width + x
                for j in range(always_real):
                    writer.write(values[j] + bias, pixel, channel, j)
                with when(x + (columns.outputs - 1) < layout.width):
                    for j in range(always_real, columns.outputs):
                        writer.write(values[j] + bias, pixel, channel, j)
