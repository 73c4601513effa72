"""How a Winograd convolution is cut up, and where its pieces lie.

Tiles go through in groups, channels in chunks and filters in blocks:

    inputs    [chunk][point][tile][channel]
    filters   [point][channel][filter]         stored ones: for each block and chunk
    products  [point][tile][filter]

The last row and column of tiles usually overhang the map. Where all tiles form one group, those take a
smaller scheme, whose points are the first of the full one's, and the other points' products leave them
out. Tiles are then numbered so that each point's are a run: the last column, the others, the corner.

Points lie an odd number of cache lines apart, or they would all fall into a few of the cache's sets.
"""

import itertools
from dataclasses import dataclass
from typing import Literal

from dusknet.engines.native.kernels.base import Kernel, Layout, Output, Part, ceil_div, divide, grid, task_count
from dusknet.engines.native.kernels.product import Blocks, Tile
from dusknet.engines.native.kernels.toom_cook import Scheme
from dusknet.engines.native.target import LINE

Phase = Literal["all", "inputs", "products"]


@dataclass(frozen=True)
class WinogradLayout(Kernel):
    """Parts count tiles, and blocks of filters (channels, in the phase "inputs")."""

    output: Output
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
    def tiles_down(self) -> int:
        return ceil_div(self.output.layout.height, self.rows.outputs)

    @property
    def tiles(self) -> int:
        return self.tiles_across * self.tiles_down

    @property
    def trimmed(self) -> bool:
        """Whether the last tiles take smaller schemes."""
        unstrided = self.rows.window.stride == self.columns.window.stride == 1
        return unstrided and self.group == self.tiles and min(self.tiles_down, self.tiles_across) > 1

    @property
    def runs(self) -> list[tuple[range, list[tuple[range, range]]]]:
        """Rows of points; for each, columns of points, and the tiles that have those."""
        layout, rows, columns = self.output.layout, self.rows.products, self.columns.products
        if not self.trimmed:
            return [(range(rows), [(range(columns), range(self.tiles))])]
        down, across = self.rows.last(layout.height).products, self.columns.last(layout.width).products
        everywhere, inside, inner = range(across), range(across, columns), self.tiles_down - 1
        above_last = self.tiles - self.tiles_across
        return [
            (range(down), [(everywhere, range(self.tiles)), (inside, range(inner, self.tiles - 1))]),
            (range(down, rows), [(everywhere, range(above_last)), (inside, range(inner, above_last))]),
        ]

    @property
    def work(self) -> tuple[tuple[int, int], ...]:
        """Pairs of a number of points and the number of tiles that they have."""
        return tuple((len(i) * len(j), len(tiles)) for i, runs in self.runs for j, tiles in runs)

    @property
    def groups(self) -> int:
        return ceil_div(self.tiles, self.group)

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
        panel = self.chunk * self.blocks.width
        return panel if self.stored else _odd_lines(panel)

    @property
    def product_stride(self) -> int:
        return _odd_lines(self.group * self.blocks.width)

    @property
    def inputs_size(self) -> int:
        """For one group."""
        return self.chunks * self.points * self.input_stride

    @property
    def packed_chunk(self) -> int:
        """Floats of weights for one block and chunk."""
        taps = self.points if self.stored else self.rows.window.size * self.columns.window.size
        return taps * self.chunk * self.blocks.width

    @property
    def scratch_offsets(self) -> list[int]:
        """Of a half-transformed tile, the products, the filters, the inputs, and the end."""
        sizes = (
            self.points * LINE,
            self.points * self.product_stride,
            0 if self.stored else self.points * self.filter_stride,
            self.inputs_size if self.phase == "all" else 0,
        )
        return [0, *itertools.accumulate(sizes)]

    @property
    def scratch(self) -> int:
        return self.scratch_offsets[-1]

    def parts(self, threads: int) -> list[Part]:
        if self.phase == "inputs":
            count = task_count(4 * self.tiles * self.points * self.source.vectors, threads)
            tiles = divide(self.tiles, count)
            return grid(tiles, divide(self.source.padded, count // len(tiles), LINE))
        groups = [(first, min(first + self.group, self.tiles)) for first in range(0, self.tiles, self.group)]
        return grid(groups, divide(self.blocks.number, 1 if self.phase == "all" else 32 * threads))


def _odd_lines(floats: int) -> int:
    return (ceil_div(floats, LINE) | 1) * LINE
