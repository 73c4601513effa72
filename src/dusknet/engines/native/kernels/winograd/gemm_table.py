"""The GEMM table: the order and the offsets of a Winograd convolution's GEMMs, worked out beforehand.

One register tile's GEMM takes only a few hundred cycles, so there is no time to compute where the next one lies.
"""

import itertools
from collections.abc import Iterator
from typing import Generic, NamedTuple

from dusknet.engines.native.codegen import Int, Var, when, while_
from dusknet.engines.native.codegen.dsl import Position, table_of
from dusknet.engines.native.kernels import ceil_div, divide
from dusknet.engines.native.kernels.winograd.blocking import WinogradBlocking

_PREFETCH_DISTANCE = 1500
"""Multiply-add instructions by which A is prefetched ahead, since another core may have written it."""


class Entry(NamedTuple, Generic[Position]):
    """The GEMM of one strip of tiles at one point. Offsets count elements."""

    mr: Position
    first_tile: Position
    earlier: Position
    """Entries just before this one that add to the same sum."""
    a: Position
    b: Position
    c: Position
    pixel: Position
    """The output pixel of each tile to prefetch meanwhile, counted from the tile's first; or -1."""
    next_weights: Position
    next_a: Position


_END = Entry(*[0] * len(Entry._fields))


class GemmTable:
    """A cursor over the entries for one block of tiles. The table begins with the offset of each block's entries."""

    def __init__(self, kernel: WinogradBlocking, first_tile: Int) -> None:
        numbers, starts, self._heights = [0] * kernel.m_blocks, dict[_TileBlock, int](), set[int]()
        for index in range(kernel.m_blocks):
            if (block := _TileBlock.of(kernel, index)) not in starts:  # only blocks at the map's edge differ
                starts[block], entries = len(numbers), block.entries()
                numbers += itertools.chain(*entries, _END)
                self._heights.update(entry.mr for entry in entries)
            numbers[index] = starts[block]
        table = table_of(numbers)
        self._start = table + table[first_tile // kernel.mc]
        self._cursor = Var(self._start)

    @property
    def entry(self) -> Entry[Int]:
        return Entry(*(self._cursor.value[field] for field in range(len(_END))))

    def advance(self) -> None:
        self._cursor.value += len(_END)

    def strips(self) -> Iterator[int]:
        """Loops over the entries, and emits the caller's body once for each mr. The body must advance the cursor."""
        self._cursor.value = self._start
        with while_(lambda: self.entry.mr > 0):
            for mr in sorted(self._heights, reverse=True):
                with when(self.entry.mr.compare("==", mr)):
                    yield mr


class _TileBlock(NamedTuple):
    kernel: WinogradBlocking
    tiles: int
    runs: tuple[tuple[range, range, range], ...]
    """`Tiling.runs`, with tiles counted from the block's first."""

    @classmethod
    def of(cls, kernel: WinogradBlocking, index: int) -> "_TileBlock":
        first = index * kernel.mc
        tiles = min(kernel.mc, kernel.tiling.tiles - first)
        runs = ((i, j, range(max(0, r.start - first), min(tiles, r.stop - first))) for i, j, r in kernel.tiling.runs)
        return cls(kernel, tiles, tuple(runs))

    def entries(self) -> list[Entry[int]]:
        kernel, microkernel = self.kernel, self.kernel.microkernel
        runs = {(i, j): run for rows, columns, run in self.runs for i in rows for j in columns if run}
        entries = [entry for (i, j), run in sorted(runs.items()) for entry in self._entries_of_sum(i, j, run)]
        # After the last entry comes the first, of the next block of channels if there are several.
        next_block = kernel.points * kernel.a_point_stride if kernel.k_blocks > 1 else 0
        offsets = [entry.a + lap for lap in (0, next_block) for entry in entries]
        lead = ceil_div(_PREFETCH_DISTANCE, kernel.kc // microkernel.k_step * microkernel.mr * microkernel.vectors)
        return [entry._replace(next_a=offsets[i + min(lead, len(entries))]) for i, entry in enumerate(entries)]

    def _entries_of_sum(self, i: int, j: int, run: range) -> Iterator[Entry[int]]:
        kernel, rows, columns = self.kernel, self.kernel.rows, self.kernel.columns
        # A tile has at least as many sums as output pixels, so each sum's GEMM prefetches at most one pixel.
        is_pixel = i < rows.outputs // kernel.pooling and j < columns.outputs // kernel.pooling
        pixel, ahead = i * kernel.epilogue.layout.width + j if is_pixel else -1, kernel.prefetch_per_point
        points = list(itertools.product(rows.points_in(i), columns.points_in(j)))
        for strip, (first, last) in enumerate(self._strips(run)):
            c = (i * columns.sums + j) * kernel.c_sum_stride + first * kernel.microkernel.nr
            for earlier, ((row, filter_row), (column, filter_column)) in enumerate(points):
                point = row * columns.points + column
                a = point * kernel.a_point_stride + first * kernel.a_stride
                b = (filter_row * columns.filter_points + filter_column) * kernel.b_point_stride
                upcoming = b + ahead if kernel.stores_filters else kernel.weights_size + point * ahead
                upcoming += strip * kernel.kc * kernel.prefetch_stride
                yield Entry(last - first, first, earlier, a, b, c, pixel, upcoming, 0)

    def _strips(self, run: range) -> list[tuple[int, int]]:
        """Cuts tiles into strips of equal height. With several blocks the cuts are fixed, or too many mr need code."""
        mr = self.kernel.microkernel.mr
        if self.kernel.m_blocks == 1:
            return [(run.start + a, run.start + b) for a, b in divide(len(run), ceil_div(len(run), mr))]
        return [(first, min(first + mr, self.tiles)) for first in range(run.start // mr * mr, run.stop, mr)]
