"""The backward pass of a max pool: the argmax of each window, and the gradient that each cell thereby receives."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from dusknet.engines.native.codegen import Bool, Int, Ptr, Vec, select
from dusknet.engines.native.codegen.dsl import broadcast
from dusknet.engines.native.kernels import Access, Layout, ceil_div
from dusknet.engines.native.kernels.elementwise import Elementwise, Pixel
from dusknet.graph.ops import Window


@dataclass(frozen=True)
class Argmax(Elementwise):
    """The kernel for `PoolArgmax`."""

    source: Layout
    rows: Window
    columns: Window

    sources = 1

    @property
    def loads(self) -> float:
        return 2 * self.rows.size * self.columns.size

    def accesses(self) -> Sequence[Access | None]:
        return [Access(self.source, self.rows), *self.epilogue.accesses()]

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec:
        source, lanes = self.source, self.epilogue.layout.lanes

        def cells(window: Window, position: Int, length: int) -> list[Int]:
            """A window's cells along one axis. The nearest real cell stands in for padding, which changes no argmax."""
            return [(position * window.stride + (i - window.before)).clamp(length) for i in range(window.size)]

        window = itertools.product(cells(self.rows, at.y, source.height), cells(self.columns, at.x, source.width))
        offsets = [(source.offset(at.sample, y, x), broadcast(y * source.width + x, lanes)) for y, x in window]
        (best, winner), *others = (((sources[0] + offset + channel).load(lanes), index) for offset, index in offsets)
        for value, index in others:
            best, winner = best.maximum(value), select(value > best, index, winner)
        return winner


@dataclass(frozen=True)
class Unpooling(Elementwise):
    """The kernel for `MaxUnpool`."""

    argmax: Layout
    gradient: Layout
    rows: Window
    columns: Window

    sources = 2

    @property
    def loads(self) -> float:
        return 3 * ceil_div(self.rows.size, self.rows.stride) * ceil_div(self.columns.size, self.columns.stride)

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec:
        (argmax, gradient), layout = sources, self.epilogue.layout

        def windows(window: Window, cell: Int, count: int) -> list[tuple[Int, Bool]]:
            """The windows along one axis that could hold a cell, each with whether it exists."""
            last = (cell + window.before) // window.stride
            earlier = (last - i for i in range(ceil_div(window.size, window.stride)))
            return [(position.clamp(count), position.within(count)) for position in earlier]

        own, total = broadcast(at.y * layout.width + at.x, layout.lanes), Vec.full(0, layout.lanes)
        down, across = windows(self.rows, at.y, self.argmax.height), windows(self.columns, at.x, self.argmax.width)
        for (y, real_row), (x, real_column) in itertools.product(down, across):
            winner = (argmax + self.argmax.offset(at.sample, y, x) + channel).load(layout.lanes)
            share = (gradient + self.gradient.offset(at.sample, y, x) + channel).load(layout.lanes)
            won = winner.equals(select(real_row & real_column, own, own.like(-1)))
            total += select(won, share, share.like(0))
        return total
