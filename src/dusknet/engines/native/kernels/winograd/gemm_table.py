"""The order of a Winograd convolution's products, as a table beside its code.

A strip of tiles takes only a few hundred cycles, so there is no time to work out where the next one lies.
"""

import itertools
from collections.abc import Iterator
from typing import Generic, NamedTuple

from dusknet.engines.native.codegen.control_flow import Var, when, while_
from dusknet.engines.native.codegen.dsl import Int, Position, table_of
from dusknet.engines.native.kernels.base import ceil_div, divide
from dusknet.engines.native.kernels.winograd.blocking import WinogradLayout

_LEAD = 800
"""Cycles by which inputs are fetched ahead. Another core may have written them."""


class Stop(NamedTuple, Generic[Position]):
    """The product of a strip of tiles at one point. Places count floats."""

    tiles: Position
    first_tile: Position
    earlier: Position
    """Stops just before this one that add to the same sums."""
    inputs: Position
    panel: Position
    totals: Position
    pixel: Position
    """The one of each tile for the scout to fetch, counted from the tile's corner; or -1."""
    weights_ahead: Position
    inputs_ahead: Position


_END = Stop(*[0] * len(Stop._fields))


class Itinerary:
    """A place among the stops of one group of tiles. The table begins with where each group's start."""

    def __init__(self, kernel: WinogradLayout, first_tile: Int) -> None:
        numbers, starts, self._heights = [0] * kernel.groups, dict[_Group, int](), set[int]()
        for index in range(kernel.groups):
            if (group := _Group.of(kernel, index)) not in starts:  # only those at an edge differ
                starts[group], stops = len(numbers), group.stops()
                numbers += itertools.chain(*stops, _END)
                self._heights.update(stop.tiles for stop in stops)
            numbers[index] = starts[group]
        table = table_of(numbers)
        self._start = table + (table + first_tile // kernel.group).load_int()
        self._place = Var(self._start)

    @property
    def stop(self) -> Stop[Int]:
        return Stop(*((self._place.value + field).load_int() for field in range(len(_END))))

    def move_on(self) -> None:
        self._place.value += len(_END)

    def strips(self) -> Iterator[int]:
        """A loop from the start, whose body is generated for each height of strip. The body must move on."""
        self._place.value = self._start
        with while_(lambda: self.stop.tiles > 0):
            for height in sorted(self._heights, reverse=True):
                with when(self.stop.tiles.compare("==", height)):
                    yield height


class _Group(NamedTuple):
    kernel: WinogradLayout
    tiles: int
    runs: tuple[tuple[range, range, range], ...]
    """As in Tiling, but with tiles counted from the group's first."""

    @classmethod
    def of(cls, kernel: WinogradLayout, index: int) -> "_Group":
        first = index * kernel.group
        tiles = min(kernel.group, kernel.tiles - first)
        runs = (
            (rows, columns, range(max(0, run.start - first), min(tiles, run.stop - first)))
            for rows, columns, run in kernel.tiling.runs
        )
        return cls(kernel, tiles, tuple(runs))

    def stops(self) -> list[Stop[int]]:
        kernel = self.kernel
        runs = {(i, j): run for rows, columns, run in self.runs for i in rows for j in columns if run}
        stops = [stop for (i, j), run in sorted(runs.items()) for stop in self._stops_at(i, j, run)]
        # After the last stop comes the first, of the next chunk if there are several.
        next_chunk = kernel.points * kernel.input_stride if kernel.chunks > 1 else 0
        inputs = [stop.inputs + lap for lap in (0, next_chunk) for stop in stops]
        lead = min(len(stops), ceil_div(_LEAD, int(kernel.steps * kernel.tile.cycles)))
        return [stop._replace(inputs_ahead=ahead) for stop, ahead in zip(stops, inputs[lead:], strict=False)]

    def _stops_at(self, i: int, j: int, run: range) -> Iterator[Stop[int]]:
        """For one sum."""
        kernel, rows, columns = self.kernel, self.kernel.rows, self.kernel.columns
        is_pixel = i < rows.outputs // kernel.pooling and j < columns.outputs // kernel.pooling
        pixel = i * kernel.output.layout.width + j if is_pixel else -1
        products = list(itertools.product(rows.products_in(i), columns.products_in(j)))
        for strip, (first, last) in enumerate(self._strips(run)):
            totals = (i * columns.sums + j) * kernel.product_stride + first * kernel.blocks.width
            for earlier, ((row, filter_row), (column, filter_column)) in enumerate(products):
                point = row * columns.products + column
                inputs = point * kernel.input_stride + first * kernel.row
                panel = (filter_row * columns.filters + filter_column) * kernel.filter_stride
                upcoming = panel + kernel.per_point if kernel.stored else kernel.packed_chunk + point * kernel.per_point
                share = strip * kernel.steps * kernel.per_step
                yield Stop(last - first, first, earlier, inputs, panel, totals, pixel, upcoming + share, 0)

    def _strips(self, run: range) -> list[tuple[int, int]]:
        """Even ones. But several groups would need code for too many heights, so theirs lie in fixed places."""
        height = self.kernel.tile.rows
        if self.kernel.groups == 1:
            return [(run.start + a, run.start + b) for a, b in divide(len(run), ceil_div(len(run), height))]
        starts = range(run.start // height * height, run.stop, height)
        return [(first, min(first + height, self.tiles)) for first in starts]
