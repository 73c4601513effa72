"""Convolution as it is defined: 1x1, grouped, dilated, and whatever Winograd's method does not pay for."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.control_flow import loop
from dusknet.engines.native.codegen.dsl import Int, Position, Ptr, at_most
from dusknet.engines.native.kernels.base import (
    Access,
    Arguments,
    Bounds,
    Epilogue,
    Kernel,
    Layout,
    ceil_div,
    divide,
    grid,
    task_count,
)
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.engines.native.kernels.gemm.microkernel import Blocks, Sums, Tile
from dusknet.engines.native.kernels.gemm.packing import CHANNEL, COLUMN, ROW, Packing
from dusknet.graph.ops import Array, Window

_UNROLLED_STEPS = 12
_BRIEF_STEPS = 16
"""So short a product is over before a cache line can arrive."""
_FEWEST_STRIPS = 6
"""With fewer, memory is busy enough with the weights in hand."""


class _Ahead(NamedTuple):
    """What one product fetches for later ones."""

    inputs: Ptr
    """Some of the next strip, which another core may hold."""
    weights: Ptr
    """Some of the next part's."""


@dataclass(frozen=True)
class Direct(Kernel):
    """The source already has its padding. Parts count pixels and blocks of filters."""

    output: Epilogue
    source: Layout
    rows: Window
    columns: Window
    groups: int
    tile: Tile
    cache: int

    @property
    def label(self) -> str:
        return f"direct {self.columns.size}x{self.rows.size}"

    @property
    def blocks(self) -> Blocks:
        return Blocks(self.output.layout, self.tile.vectors)

    @property
    def depth(self) -> int:
        """Channels that a block reads: those of every group that it has filters of."""
        per_group, blocks = self.output.layout.channels // self.groups, self.blocks
        starts = (blocks.start(block) for block in range(blocks.number if self.groups > 1 else 1))
        touched = max(ceil_div(start % per_group + blocks.width, per_group) for start in starts)
        return min(touched, self.groups) * (self.source.channels // self.groups)

    @property
    def panel(self) -> int:
        """Floats of weights in a block."""
        return self.rows.size * self.columns.size * self.depth * self.blocks.width

    @property
    def cycles(self) -> float:
        strips = ceil_div(self.output.layout.pixels, self.tile.rows)
        finish = 10 + self.tile.rows * (self.tile.vectors * self.output.cycles + (0 if self._evenly_spaced else 4))
        return strips * self.blocks.number * (self._product_cycles + finish)

    @property
    def _product_cycles(self) -> float:
        """For one strip and one block."""
        return self.panel / self.blocks.width * self.tile.cycles

    def accesses(self) -> Sequence[Access | None]:
        if self.output.layout.width < self.tile.rows:  # a band could be shorter than a strip
            return ()
        unpadded = self.rows._replace(before=0, after=0)
        return [Access(self.source, unpadded), None, None, *self.output.accesses()]

    def band(self, top: int, bottom: int) -> Bounds:
        return (top * self.output.layout.width, bottom * self.output.layout.width, 0, self.blocks.number)

    def first_input(self, first_filter: Position) -> Position:
        group = first_filter // (self.output.layout.channels // self.groups)
        return at_most(group * (self.source.channels // self.groups), self.source.channels - self.depth)

    @property
    def packing(self) -> Packing:
        return Packing(self.blocks, (ROW, COLUMN, CHANNEL), self.panel // self.blocks.width)

    def pack_groups(self, weight: Array) -> Array:
        """Each filter's weights go where its group lies, among zeros."""
        blocks, (filters, per_group) = self.blocks, weight.shape[:2]
        packed, own_inputs = (
            blocks.split(weight),
            blocks.split(np.arange(filters) // (filters // self.groups) * per_group),
        )
        spread = np.zeros((blocks.number, self.depth, *packed.shape[2:]), np.float32)
        for block, inputs in enumerate(own_inputs):
            channels = inputs - self.first_input(blocks.start(block)) + np.arange(per_group)[:, None]
            spread[block, channels, :, :, np.arange(blocks.width)] = packed[block].transpose(0, 3, 1, 2)
        return spread.transpose(0, *self.packing.order, 4)

    @property
    def _fewest_slices(self) -> int:
        """Of the filters. Each one's weights fit the cache, where they stay while its pixels pass by."""
        return ceil_div(self.blocks.number, max(1, self.cache // 3 // self.panel))

    def parts(self, threads: int) -> list[Bounds]:
        pixels, blocks = self.output.layout.pixels, self.blocks.number
        count = task_count(self.cycles, threads)
        strips = pixels // self.tile.rows
        slices = max(self._fewest_slices, count // max(1, strips // 4))
        filters = divide(blocks, slices)
        # Pixels that do not fill a strip join the last part, which is thus never shorter than a strip.
        *others, (start, _) = divide(strips * self.tile.rows, ceil_div(count, len(filters)), self.tile.rows)
        positions = [*others, (start, pixels)]
        if self._is_mostly_weights:  # threads share the smaller of the two
            return [(*p, *f) for f in filters for p in positions]
        return grid(positions, filters)

    def emit(self, call: Arguments) -> None:
        source, weights, biases = call.operands(3)
        writer, blocks, lanes = EpilogueEmitter(self.output, call), self.blocks, self.output.layout.lanes
        for pixel in self._strips(call, writer):
            corners = self._corners(source, pixel)
            for block in loop(call.first_channel, call.last_channel):
                bias, channel = biases + block * blocks.width, blocks.start(block)
                starts = [(bias + v * lanes).load(lanes) for v in range(self.tile.vectors)]
                sums = Sums(self.tile.rows, starts)
                first = self.first_input(channel) if self.groups > 1 else 0
                ahead = self._ahead(call, corners[0], weights, pixel, block)
                for row in range(self.tile.rows if self.panel > _BRIEF_STEPS * blocks.width else 0):
                    writer.prefetch_for_write(pixel + row, channel, blocks.width)
                self._convolve(sums, [corner + first for corner in corners], weights + block * self.panel, ahead)
                for row, vector, total in sums:
                    value = total if len(self.output.formula) > 1 else total.before_store()  # a formula makes room too
                    writer.write(value, pixel, channel + vector * lanes, row)

    @property
    def _is_mostly_weights(self) -> bool:
        return self.panel * self.blocks.number > self.output.layout.pixels * self.source.channels

    @property
    def _fetched_weights(self) -> int:
        """In each step. A part's strips then fetch as many as it has itself."""
        strips = ceil_div(self.output.layout.pixels, self.tile.rows)
        return ceil_div(self.blocks.width, strips) if self._is_mostly_weights and strips >= _FEWEST_STRIPS else 0

    def _ahead(self, call: Arguments, corner: Ptr, weights: Ptr, pixel: Int, block: Int) -> _Ahead:
        place, steps = block - call.first_channel, self.panel // self.blocks.width
        done = pixel // self.tile.rows * (call.last_channel - call.first_channel) + place
        return _Ahead(
            corner + (self.tile.rows * self.source.stride + place * 4 * self.depth),
            weights + (call.last_channel * self.panel + done * (steps * self._fetched_weights)),
        )

    def _strips(self, call: Arguments, writer: EpilogueEmitter) -> Iterator[Int]:
        """A loop over those whose results are needed, which gives each one's first pixel."""
        blocks, rows = self.blocks, self.tile.rows
        channels = blocks.start(call.first_channel), blocks.start(call.last_channel - 1) + blocks.width
        for position in loop(call.first, call.last, rows):
            pixel = position.minimum(call.last - rows)  # the last strip overlaps the one before
            with writer.when_needed(pixel, rows, *channels):
                yield pixel

    def _corner(self, source: Ptr, pixel: Int) -> Ptr:
        """Where a pixel's window starts."""
        layout = self.output.layout
        if self._gapless:
            return source + pixel * self.source.stride
        sample, y = layout.locate(pixel // layout.width)
        return source + self.source.offset(sample, y * self.rows.stride, pixel % layout.width * self.columns.stride)

    @property
    def _gapless(self) -> bool:
        return self.rows.stride == self.columns.stride == 1 and self.source.pixels == self.output.layout.pixels

    @property
    def _evenly_spaced(self) -> bool:
        """Whether a strip's windows are, so that one address serves them all."""
        return self._gapless or self.output.layout.width % self.tile.rows == 0

    def _corners(self, source: Ptr, pixel: Int) -> list[Ptr]:
        """Those of a strip."""
        if self._evenly_spaced:
            first = self._corner(source, pixel)
            return [first + row * self.columns.stride * self.source.stride for row in range(self.tile.rows)]
        return [self._corner(source, pixel + row) for row in range(self.tile.rows)]

    def _convolve(self, sums: Sums, corners: list[Ptr], weights: Ptr, ahead: _Ahead) -> None:
        depth, width, size = self.depth, self.blocks.width, self.columns.size
        across = self.columns.dilation * self.source.stride
        down = self.rows.dilation * self.source.width * self.source.stride
        # A thin source has too few channels for a loop, so a whole row of the window is written out.
        run = 8 if depth > _BRIEF_STEPS else 4  # as a single run, a brief product would spill registers
        channels = depth if depth <= _UNROLLED_STEPS and depth % 4 else math.gcd(depth, run)
        columns = size if size * depth <= _UNROLLED_STEPS and channels == depth else 1
        offsets = [column * across + channel for column in range(columns) for channel in range(channels)]
        for i in loop(self.rows.size):
            for j in loop(0, size, columns):
                for k in loop(0, depth, channels):
                    at, step = i * down + j * across + k, (i * size + j) * depth + k
                    sums.add_products([corner + at for corner in corners], offsets, weights + step * width)
                    (ahead.weights + step * self._fetched_weights).prefetch(len(offsets) * self._fetched_weights)
                    if size == 1 and depth >= 32:
                        (ahead.inputs + 4 * k).prefetch(4 * channels)
