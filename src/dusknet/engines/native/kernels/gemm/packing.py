"""Weights in the order in which a kernel reads them: by NumPy if they are constant, and by a kernel if they change."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.codegen.control_flow import loop, loops
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec, concat
from dusknet.engines.native.kernels.base import Arguments, Bounds, Kernel, divide, grid, task_count
from dusknet.engines.native.kernels.gemm.microkernel import Blocks
from dusknet.graph.ops import Array, Shape

FILTER, CHANNEL, ROW, COLUMN = range(4)
"""The axes of weights."""


class Packing(NamedTuple):
    """[block][the axes of `order`][filter of the block]"""

    blocks: Blocks
    order: tuple[int, int, int]
    depth: int
    """Weights that each filter has room for. What is left over lies at the block's end."""

    @property
    def floats(self) -> int:
        return self.blocks.number * self.depth * self.blocks.width

    def write(self, weight: Array, gain: Array, room: Array) -> None:
        """Each filter times its gain. It goes a block at a time, which needs no second copy of the whole."""
        blocks, shape = self.blocks, [weight.shape[axis] for axis in self.order]
        for block, place in enumerate(room.reshape(blocks.number, self.depth, blocks.width)):
            chosen = blocks.filters(block)
            filters = weight.take(chosen, 0, mode="clip")
            filters *= gain.take(chosen, 0, mode="clip")
            place[: weight[0].size].reshape(*shape, -1)[...] = filters.transpose(*self.order, FILTER)


@dataclass(frozen=True)
class Pack(Kernel):
    """Reads the weights in the order in which they lie. Parts count along the outermost axis."""

    packing: Packing
    shape: Shape
    strides: Shape
    """Of the weights as they are given, in floats."""

    @property
    def _axes(self) -> list[tuple[int, int]]:
        """Outermost first, with their lengths. That of the filters counts vectors."""
        blocks = self.packing.blocks
        lengths = (blocks.number * blocks.vectors, *self.shape[1:])
        return sorted(enumerate(lengths), key=lambda axis: (axis[1] == 1, -abs(self.strides[axis[0]])))

    def parts(self, threads: int) -> list[Bounds]:
        return grid(divide(self._axes[0][1], task_count(self.packing.floats, threads)), [(0, 0)])

    def emit(self, call: Arguments) -> None:
        weights, packed = call.operands(2)
        (blocks, order, depth), (_, *others) = self.packing, self._axes
        for first in loop(call.first, call.last):
            for rest in loops(*(length for _, length in others)):
                at = dict(zip((axis for axis, _ in self._axes), (first, *rest), strict=True))
                block, within = at[FILTER] // blocks.vectors, at[FILTER] % blocks.vectors * blocks.layout.lanes
                place, tap = block * depth, weights
                for index, axis in enumerate(order):
                    place += at[axis] * math.prod(self.shape[inner] for inner in order[index + 1 :])
                    tap += at[axis] * self.strides[axis]
                (packed + (place * blocks.width + within)).store(self._filters(tap, blocks.start(block) + within))

    def _filters(self, tap: Ptr, first: Int) -> Vec:
        count, stride, lanes = self.shape[FILTER], self.strides[FILTER], self.packing.blocks.layout.lanes
        if count % lanes:
            return concat([(tap + (first + lane).minimum(count - 1) * stride).load(1) for lane in range(lanes)])
        if stride == 1:
            return (tap + first).load(lanes)
        return concat([(tap + first * stride + lane * stride).load(1) for lane in range(lanes)])
