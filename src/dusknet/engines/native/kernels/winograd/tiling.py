"""A map as Winograd tiles, and the input transform of a tile.

The last row and column of tiles usually overhang the map. In a trimmed tiling they take a smaller transform, whose
points are the first of the full one's, and the other points' GEMMs leave them out. Tiles are then numbered so that each
point's are consecutive: the last column, the other tiles, the bottom right one; with samples innermost.
"""

from collections.abc import Iterator
from typing import NamedTuple

from dusknet.engines.native.codegen import Index, Int, Ptr, Vec, const, loop, per_line, select, when
from dusknet.engines.native.kernels import Layout, ceil_div
from dusknet.engines.native.kernels.winograd.transforms import Transform, matvec


class Tiling(NamedTuple):
    result: Layout
    rows: Transform
    columns: Transform
    trimmed: bool = False

    @property
    def down(self) -> int:
        return ceil_div(self.result.height, self.rows.outputs)

    @property
    def across(self) -> int:
        return ceil_div(self.result.width, self.columns.outputs)

    @property
    def tiles(self) -> int:
        return self.result.samples * self.down * self.across

    @property
    def points(self) -> int:
        return self.rows.points * self.columns.points

    @property
    def runs(self) -> list[tuple[range, range, range]]:
        """Rectangles of sums, as their rows and columns, each with the range of the tiles that have those sums."""
        layout, rows, columns = self.result, self.rows.sums, self.columns.sums
        if not self.trimmed:
            return [(range(rows), range(columns), range(self.tiles))]
        down, across = self.rows.last(layout.height).sums, self.columns.last(layout.width).sums
        inner, above_last = (self.down - 1) * layout.samples, self.tiles - self.across * layout.samples
        return [
            (range(down), range(across), range(self.tiles)),
            (range(down), range(across, columns), range(inner, self.tiles - layout.samples)),
            (range(down, rows), range(across), range(above_last)),
            (range(down, rows), range(across, columns), range(inner, above_last)),
        ]

    @property
    def gemms(self) -> tuple[tuple[int, int], ...]:
        """The map's GEMMs, as pairs: a number of points, and the number of tiles (m) at each of them."""

        def points(transform: Transform, sums: range) -> int:
            return transform.points_before(sums.stop) - transform.points_before(sums.start)

        return tuple((points(self.rows, i) * points(self.columns, j), len(tiles)) for i, j, tiles in self.runs)

    def origin(self, tile: Int) -> tuple[Index, Int, Int]:
        """A tile's sample, and the y and x of its first output."""
        if not self.trimmed:
            sample, y = self.result._replace(height=self.down).locate(tile // self.across)
            return sample, y * self.rows.outputs, tile % self.across * self.columns.outputs
        place, down, across = tile // self.result.samples, self.down - 1, self.across - 1
        other = place - down
        is_other = other.within(self.down * across)
        y = select(is_other, other // across, place.minimum(down))
        x = select(is_other, other % across, const(across))
        return tile % self.result.samples, y * self.rows.outputs, x * self.columns.outputs

    def transforms(self, full: Transform, start: Int, length: int) -> Iterator[Transform]:
        """Branches on whether a tile that begins at `start` is trimmed, and emits the caller's body for each case."""
        last = full.last(length) if self.trimmed else full
        if last == full:
            yield full
            return
        is_last = start > length - full.outputs
        for transform, applies in ((full, ~is_last), (last, is_last)):
            with when(applies):
                yield transform

    def sums(self, full: Transform, start: Int, length: int) -> Int:
        """The sums that a tile has along one axis, if it begins at `start` of `length` outputs."""
        if not self.trimmed:
            return const(full.sums)
        return (length - start).minimum(full.outputs) + (full.sums - full.outputs)


class InputTransform(NamedTuple):
    """Emits BT d B for the tiles of a map, into [block of channels][point][tile][channel]."""

    tiling: Tiling
    layout: Layout
    source: Ptr
    zeros: Ptr
    """A row of zeros that stands in for the rows outside the map."""
    half: Ptr
    """Room for a tile that is transformed along one axis only."""
    block: int
    """Channels in a block."""
    point_stride: int

    def __call__(self, tile: Int, first_channel: Index, last_channel: Index, destination: Ptr) -> None:
        tiling, layout, lanes, half = self.tiling, self.layout, self.layout.lanes, self.half
        (result, rows, columns, _), line = tiling, per_line(layout.dtype)
        sample, y, x = tiling.origin(tile)
        top, left = rows.first_input(y), columns.first_input(x)
        corner = self.source + layout.offset(sample, top, left)
        starts = [
            select((top + i).within(layout.height), corner + i * layout.width * layout.stride, self.zeros)
            for i in range(rows.span)
        ]
        # Columns outside the map are skipped, and stay zero.
        first_real, last_real = (0 - left).maximum(0), (layout.width - left).minimum(columns.span)
        with when(last_real - first_real < columns.span):
            for cell in loop(columns.span * rows.points):
                (half + cell * lanes).store(Vec.full(0, lanes))
        for channel in loop(first_channel, last_channel, lanes):
            for transform in tiling.transforms(rows, y, result.height):
                for j in loop(first_real, last_real):
                    offset = (j * layout.stride + channel).opaque()
                    cells = [start + offset for start in starts[: transform.span]]
                    column = [cell.load(lanes) for cell in cells]
                    for address in cells:  # too many streams for the hardware prefetcher
                        (address + line).prefetch(1)
                    (half + j * (rows.points * lanes)).store_many(matvec(transform.matrices.BT, column), lanes)
            points = destination + (channel // self.block * (tiling.points * self.point_stride) + channel % self.block)
            for transform in tiling.transforms(columns, x, result.width):
                for i in loop(rows.points_before(tiling.sums(rows, y, result.height))):
                    row = (half + i * lanes).load_many(transform.span, rows.points * lanes, lanes)
                    start = (points + i * (columns.points * self.point_stride)).opaque()
                    start.store_many(matvec(transform.matrices.BT, row), self.point_stride)
                    for point in range(transform.points):
                        (start + (point * self.point_stride + line)).prefetch_for_write()


def zeros_needed(columns: Transform, *layouts: Layout) -> int:
    """The length of an InputTransform's row of zeros, for any of these maps."""
    return max(columns.span * layout.stride + layout.padded for layout in layouts)
