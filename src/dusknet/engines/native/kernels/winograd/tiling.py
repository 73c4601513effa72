"""A map as Winograd tiles, and the transform that takes a tile to its points.

The last row and column of tiles usually overhang the map. In a trimmed tiling they take a smaller scheme,
whose points are the first of the full one's, and the other points' products leave them out. Tiles are
then numbered so that each point's are a run: the last column, the others, the corner; samples innermost.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from dusknet.engines.native.codegen.control_flow import loop, when
from dusknet.engines.native.codegen.dsl import Index, Int, Ptr, Vec, const, select
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Layout, ceil_div
from dusknet.engines.native.kernels.winograd.transforms import Scheme, transform


class Tiling(NamedTuple):
    result: Layout
    rows: Scheme
    columns: Scheme
    trimmed: bool = False

    @property
    def down(self) -> int:
        return ceil_div(self.result.height, self.rows.outputs)

    @property
    def across(self) -> int:
        return ceil_div(self.result.width, self.columns.outputs)

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.result.samples * self.down * self.across

    @property
    def points(self) -> int:
        return self.rows.products * self.columns.products

    @property
    def runs(self) -> list[tuple[range, range, range]]:
        """Rows and columns of sums, and the tiles that have those."""
        layout, rows, columns = self.result, self.rows.sums, self.columns.sums
        if not self.trimmed:
            return [(range(rows), range(columns), range(self.count))]
        down, across = self.rows.last(layout.height).sums, self.columns.last(layout.width).sums
        inner, above_last = (self.down - 1) * layout.samples, self.count - self.across * layout.samples
        return [
            (range(down), range(across), range(self.count)),
            (range(down), range(across, columns), range(inner, self.count - layout.samples)),
            (range(down, rows), range(across), range(above_last)),
            (range(down, rows), range(across, columns), range(inner, above_last)),
        ]

    def corner(self, tile: Int) -> tuple[Index, Int, Int]:
        """A tile's sample, and its first output row and column."""
        if not self.trimmed:
            sample, y = self.result._replace(height=self.down).locate(tile // self.across)
            return sample, y * self.rows.outputs, tile % self.across * self.columns.outputs
        place, down, across = tile // self.result.samples, self.down - 1, self.across - 1
        other = place - down
        is_other = other.within(self.down * across)
        y = select(is_other, other // across, place.minimum(down))
        x = select(is_other, other % across, const(across))
        return tile % self.result.samples, y * self.rows.outputs, x * self.columns.outputs

    def schemes(self, full: Scheme, start: Int, length: int) -> Iterator[Scheme]:
        """Generates the caller's loop body for each scheme that a tile may have; the right one runs."""
        last = full.last(length) if self.trimmed else full
        if last == full:
            yield full
            return
        is_last = start > length - full.outputs
        for scheme, applies in ((full, ~is_last), (last, is_last)):
            with when(applies):
                yield scheme

    def sums(self, full: Scheme, start: Int, length: int) -> Int:
        """How many a tile has along one axis."""
        if not self.trimmed:
            return const(full.sums)
        return (length - start).minimum(full.outputs) + (full.sums - full.outputs)


@functools.lru_cache(maxsize=1024)
def work_of(tiling: Tiling) -> tuple[tuple[int, int], ...]:
    """Pairs of a number of points and the number of tiles that they have."""

    def points(scheme: Scheme, sums: range) -> int:
        return scheme.products_before(sums.stop) - scheme.products_before(sums.start)

    return tuple((points(tiling.rows, i) * points(tiling.columns, j), len(tiles)) for i, j, tiles in tiling.runs)


class TileReader(NamedTuple):
    """Transforms tiles of a map into [chunk][point][tile][channel]."""

    tiling: Tiling
    layout: Layout
    source: Ptr
    zeros: Ptr
    """A row that stands in for those outside the map."""
    half: Ptr
    """Room for a tile that is transformed along one axis."""
    chunk: int
    point_stride: int

    def transform(self, tile: Int, first: Index, last: Index, slot: Ptr) -> None:
        tiling, layout, lanes, half = self.tiling, self.layout, self.layout.lanes, self.half
        result, rows, columns, _ = tiling
        sample, y, x = tiling.corner(tile)
        top, left = rows.first_input(y), columns.first_input(x)
        corner = self.source + layout.offset(sample, top, left)
        lines = [
            select((top + i).within(layout.height), corner + i * layout.width * layout.stride, self.zeros)
            for i in range(rows.span)
        ]
        # Columns outside the map are passed over, and stay zero.
        first_real, last_real = (0 - left).maximum(0), (layout.width - left).minimum(columns.span)
        with when(last_real - first_real < columns.span):
            for cell in loop(columns.span * rows.products):
                (half + cell * lanes).store(Vec.full(0, lanes))
        for channel in loop(first, last, lanes):
            for scheme in tiling.schemes(rows, y, result.height):
                for j in loop(first_real, last_real):
                    offset = (j * layout.stride + channel).opaque()
                    cells = [line + offset for line in lines[: scheme.span]]
                    column = [cell.load(lanes) for cell in cells]
                    for address in cells:  # more streams than the processor follows by itself
                        (address + LINE).prefetch(1)
                    (half + j * (rows.products * lanes)).store_many(transform(scheme.matrices.data, column), lanes)
            points = slot + (channel // self.chunk * (tiling.points * self.point_stride) + channel % self.chunk)
            for scheme in tiling.schemes(columns, x, result.width):
                for i in loop(rows.products_before(tiling.sums(rows, y, result.height))):
                    row = (half + i * lanes).load_many(scheme.span, rows.products * lanes, lanes)
                    start = (points + i * (columns.products * self.point_stride)).opaque()
                    start.store_many(transform(scheme.matrices.data, row), self.point_stride)
                    for point in range(scheme.products):
                        (start + (point * self.point_stride + LINE)).prefetch_for_write()


def zeros_needed(columns: Scheme, *layouts: Layout) -> int:
    return max(columns.span * layout.stride + layout.padded for layout in layouts)


def odd_lines(floats: int) -> int:
    return (ceil_div(floats, LINE) | 1) * LINE
