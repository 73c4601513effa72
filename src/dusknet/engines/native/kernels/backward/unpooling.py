"""The way back through a max pool: which cell won each window, and what each cell thereby receives."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from dusknet.engines.native.codegen.dsl import Bool, Int, Ptr, Vec, as_floats, select
from dusknet.engines.native.kernels.base import Access, Layout, ceil_div
from dusknet.engines.native.kernels.elementwise import Elementwise, Place
from dusknet.graph.ops import Window


@dataclass(frozen=True)
class PoolArgmaxKernel(Elementwise):
    source: Layout
    rows: Window
    columns: Window

    sources = 1

    @property
    def reads(self) -> float:
        return 2 * self.rows.size * self.columns.size

    def accesses(self) -> Sequence[Access | None]:
        return [Access(self.source, self.rows), *self.output.accesses()]

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec:
        source, lanes = self.source, self.output.layout.lanes

        def cells(window: Window, position: Int, length: int) -> list[Int]:
            """The nearest real cell stands in for padding; seeing it twice changes nothing."""
            return [(position * window.stride + (i - window.before)).nearest_in(length) for i in range(window.size)]

        window = itertools.product(cells(self.rows, at.y, source.height), cells(self.columns, at.x, source.width))
        (best, winner), *others = (
            (
                (sources[0] + source.offset(at.sample, y, x) + channel).load(lanes),
                as_floats(y * source.width + x, lanes),
            )
            for y, x in window
        )
        for value, number in others:
            best, winner = best.maximum(value), select(value > best, number, winner)
        return winner


@dataclass(frozen=True)
class Unpooling(Elementwise):
    winners: Layout
    gradient: Layout
    rows: Window
    columns: Window

    sources = 2

    @property
    def reads(self) -> float:
        return 3 * ceil_div(self.rows.size, self.rows.stride) * ceil_div(self.columns.size, self.columns.stride)

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec:
        (winners, gradient), layout = sources, self.output.layout

        def windows(window: Window, cell: Int, count: int) -> list[tuple[Int, Bool]]:
            """Those that could hold the cell, and whether they exist."""
            last = (cell + window.before) // window.stride
            earlier = (last - i for i in range(ceil_div(window.size, window.stride)))
            return [(position.nearest_in(count), position.within(count)) for position in earlier]

        own, total = as_floats(at.y * layout.width + at.x, layout.lanes), Vec.full(0, layout.lanes)
        for (y, real_row), (x, real_column) in itertools.product(
            windows(self.rows, at.y, self.winners.height), windows(self.columns, at.x, self.winners.width)
        ):
            winner = (winners + self.winners.offset(at.sample, y, x) + channel).load(layout.lanes)
            share = (gradient + self.gradient.offset(at.sample, y, x) + channel).load(layout.lanes)
            won = winner.equals(select(real_row & real_column, own, own.like(-1)))
            total += select(won, share, share.like(0))
        return total
