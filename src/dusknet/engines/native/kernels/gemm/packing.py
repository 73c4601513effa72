"""Packing B: weights in the order in which a kernel reads them. NumPy packs constant ones, a kernel the others."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen import Int, Ptr, Vec, concat, loop, loops
from dusknet.engines.native.codegen.dsl import Position, at_most
from dusknet.engines.native.kernels import Arguments, Bounds, Kernel, Layout, ceil_div, divide, grid
from dusknet.graph.ops import Array, Shape

FILTER, CHANNEL, ROW, COLUMN = range(4)
"""The axes of weights."""


class Panels(NamedTuple):
    """A map's filters in panels of nr. The last panel overlaps the one before, so that none overhangs."""

    layout: Layout
    nr: int

    @property
    def number(self) -> int:
        return ceil_div(self.layout.padded, self.nr)

    def start(self, panel: Position) -> Position:
        """A panel's first filter."""
        return at_most(panel * self.nr, self.layout.padded - self.nr)

    def split(self, array: Array) -> Array:
        """From [filter, ...] to [panel, ..., filter of the panel]. Spare lanes repeat the last filter."""
        filters = np.add.outer([self.start(panel) for panel in range(self.number)], np.arange(self.nr))
        return np.moveaxis(array.take(filters, 0, mode="clip"), 1, -1)


class Packing(NamedTuple):
    """Float32 weights laid out as [panel][the axes of `order`][filter of the panel]."""

    panels: Panels
    order: tuple[int, int, int]
    k: int
    """Weights that each filter has room for. Unused room lies at the panel's end."""

    @property
    def elements(self) -> int:
        return self.panels.number * self.k * self.panels.nr

    def write(self, weight: Array, gain: Array, packed: Array) -> None:
        """Packs each filter times its gain. It goes a panel at a time, so that it needs no second copy of the whole."""
        panels, shape = self.panels, [weight.shape[axis] for axis in self.order]
        for panel, destination in enumerate(packed.reshape(panels.number, self.k, panels.nr)):
            chosen = panels.start(panel) + np.arange(panels.nr)
            filters = weight.take(chosen, 0, mode="clip")
            filters *= gain.take(chosen, 0, mode="clip")
            destination[: weight[0].size].reshape(*shape, -1)[...] = filters.transpose(*self.order, FILTER)


@dataclass(frozen=True)
class Pack(Kernel):
    """Packs weights that change from run to run, reading them in memory order. Bounds count the outermost axis."""

    packing: Packing
    shape: Shape
    strides: Shape
    """The strides of the given weights, in elements."""

    @property
    def elements(self) -> int:
        return self.packing.elements

    @property
    def _axes(self) -> list[tuple[int, int]]:
        """The weights' axes with their lengths, outermost first. The filters' axis counts vectors."""
        panels = self.packing.panels
        lengths = (panels.number * panels.nr // panels.layout.lanes, *self.shape[1:])
        return sorted(enumerate(lengths), key=lambda axis: (axis[1] == 1, -abs(self.strides[axis[0]])))

    def tasks(self, count: int) -> list[Bounds]:
        return grid(divide(self._axes[0][1], count))

    def emit(self, arguments: Arguments) -> None:
        weights, packed = arguments.operands(2)
        (panels, order, k), (_, *others) = self.packing, self._axes
        for first in loop(arguments.first, arguments.last):
            for rest in loops(*(length for _, length in others)):
                at = dict(zip((axis for axis, _ in self._axes), (first, *rest), strict=True))
                column = at[FILTER] * panels.layout.lanes
                panel, within = column // panels.nr, column % panels.nr
                row, tap = panel * k, weights
                for index, axis in enumerate(order):
                    row += at[axis] * math.prod(self.shape[inner] for inner in order[index + 1 :])
                    tap += at[axis] * self.strides[axis]
                (packed + (row * panels.nr + within)).store(self._gather(tap, panels.start(panel) + within))

    def _gather(self, tap: Ptr, first: Int) -> Vec:
        """One weight from each of a vector of filters."""
        count, stride, lanes = self.shape[FILTER], self.strides[FILTER], self.packing.panels.layout.lanes
        if count % lanes:
            return concat([(tap + (first + lane).minimum(count - 1) * stride).load(1) for lane in range(lanes)])
        if stride == 1:
            return (tap + first).load(lanes)
        return concat((tap + first * stride).load_many(lanes, stride, 1))
