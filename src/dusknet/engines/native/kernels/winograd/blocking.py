"""How a Winograd convolution is cut up, and where its pieces lie.

Tiles go through in groups, channels in chunks and filters in blocks:

    inputs    [chunk][point][tile][channel]
    filters   [point][channel][filter]         stored ones: for each block and chunk
    products  [sum][tile][filter]

At stride 1 each point has a filter and a sum of its own. At stride 2 some share them; see Scheme.
Points lie an odd number of cache lines apart, or they would all fall into a few of the cache's sets.
"""

import functools
import itertools
from dataclasses import dataclass
from typing import Literal

from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Bounds, Epilogue, Kernel, Layout, ceil_div, divide, grid, task_count
from dusknet.engines.native.kernels.gemm.microkernel import Blocks, Tile
from dusknet.engines.native.kernels.gemm.packing import CHANNEL, COLUMN, ROW, Packing
from dusknet.engines.native.kernels.gemm.quantization import Scaled
from dusknet.engines.native.kernels.winograd.filters import Filters
from dusknet.engines.native.kernels.winograd.tiling import Tiling, odd_lines, work_of
from dusknet.engines.native.kernels.winograd.transforms import Scheme

Phase = Literal["all", "inputs", "products"]


@dataclass(frozen=True)
class WinogradLayout(Kernel):
    """Parts count tiles, and blocks of filters (channels, in the phase "inputs")."""

    output: Epilogue
    source: Layout
    rows: Scheme
    columns: Scheme
    tile: Tile
    group: int
    chunk: int
    stored: bool
    """Whether filters are transformed once, or afresh for each group, which takes a fraction of the memory."""
    phase: Phase = "all"
    """Few tiles cannot occupy every thread. Then one step transforms them, and the next shares out filters."""
    scaled: Scaled | None = None
    """This needs stored filters, and whole chunks."""
    pooling: int = 1
    """The output takes the largest of each square of this many results a side. Tiles must hold whole squares."""

    @property
    def label(self) -> str:
        name = f"winograd {self.columns.outputs}x{self.rows.outputs}"
        if self.phase == "inputs":
            return f"{name} inputs"
        return name + (f" {self.scaled.label}" if self.scaled else "") + " and maxpool" * (self.pooling > 1)

    @functools.cached_property
    def blocks(self) -> Blocks:
        return Blocks(self.output.layout, self.tile.vectors)

    @functools.cached_property
    def tiling(self) -> Tiling:
        layout = self.output.layout
        results = layout._replace(height=layout.height * self.pooling, width=layout.width * self.pooling)
        plain = Tiling(results, self.rows, self.columns)
        can_trim = self.rows.shrinks and self.columns.shrinks and min(plain.down, plain.across) > 1
        return plain._replace(trimmed=can_trim)

    @functools.cached_property
    def tiles(self) -> int:
        return self.tiling.count

    @property
    def packing(self) -> Packing:
        taps = self.rows.window.size * self.columns.window.size
        return Packing(self.blocks, (CHANNEL, ROW, COLUMN), self.chunks * self.chunk * taps)

    @property
    def work(self) -> tuple[tuple[int, int], ...]:
        return work_of(self.tiling)

    @functools.cached_property
    def groups(self) -> int:
        return ceil_div(self.tiles, self.group)

    @functools.cached_property
    def points(self) -> int:
        return self.tiling.points

    @property
    def filter_points(self) -> int:
        return self.rows.filters * self.columns.filters

    @property
    def sums(self) -> int:
        return self.rows.sums * self.columns.sums

    @functools.cached_property
    def chunks(self) -> int:
        return ceil_div(self.source.channels, self.chunk)

    @property
    def filters(self) -> Filters:
        pieces, lanes = self.blocks.number * self.chunks, self.output.layout.lanes
        return Filters(self.rows, self.columns, pieces, self.chunk, self.blocks.width, lanes, self.scaled)

    @property
    def row(self) -> int:
        """Floats that a tile's chunk takes at one point."""
        return self.scaled.places(self.chunk) if self.scaled else self.chunk

    @functools.cached_property
    def input_stride(self) -> int:
        return odd_lines(self.group * self.row)

    @property
    def filter_stride(self) -> int:
        panel = self.row * self.blocks.width
        return panel if self.stored else odd_lines(panel)

    @property
    def product_stride(self) -> int:
        return odd_lines(self.group * self.blocks.width)

    @property
    def inputs_size(self) -> int:
        """For one group."""
        return self.chunks * self.points * self.input_stride

    @property
    def packed_chunk(self) -> int:
        """Floats of weights for one block and chunk."""
        taps = self.filter_points if self.stored else self.rows.window.size * self.columns.window.size
        return taps * self.row * self.blocks.width

    @property
    def steps(self) -> int:
        """Of a product over one chunk."""
        return self.scaled.steps(self.chunk) if self.scaled else self.chunk

    @functools.cached_property
    def per_point(self) -> int:
        """Floats of the weights that come next, to be fetched during one point's products."""
        return self.packed_chunk // (self.filter_points if self.stored else self.points)

    @functools.cached_property
    def per_step(self) -> int:
        """And during each step, if the point has the fewest strips."""
        fewest = min(self.group, *(len(tiles) for *_, tiles in self.tiling.runs))
        return ceil_div(self.per_point, ceil_div(fewest, self.tile.rows) * self.steps)

    @property
    def scratch_offsets(self) -> list[int]:
        """Of a half-transformed tile, the tiles' corners, products, filters (or an unscaled tile), inputs, the end."""
        fresh_filters = 0 if self.stored else self.filter_points * self.filter_stride
        sizes = (
            self.points * LINE,
            odd_lines(self.group),
            self.sums * self.product_stride,
            self.points * odd_lines(self.chunk) if self.scaled else fresh_filters,
            self.inputs_size if self.phase == "all" else 0,
        )
        return [0, *itertools.accumulate(sizes)]

    @property
    def scratch(self) -> int:
        return self.scratch_offsets[-1]

    def parts(self, threads: int) -> list[Bounds]:
        if self.phase == "inputs":
            count = task_count(4 * self.tiles * self.points * self.source.vectors, threads)
            tiles = divide(self.tiles, count)
            return grid(tiles, divide(self.source.padded, count // len(tiles), self.chunk if self.scaled else LINE))
        groups = [(first, min(first + self.group, self.tiles)) for first in range(0, self.tiles, self.group)]
        return grid(groups, divide(self.blocks.number, 1 if self.phase == "all" else 32 * threads))
