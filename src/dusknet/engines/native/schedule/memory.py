"""Where things lie: in numbered regions, whose addresses are known only when a program runs."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import ARENA, FLAGS, Layout, round_up
from dusknet.graph.ops import Array

INPUT_FLAG, OUTPUT_FLAG = 0, 1
"""Offsets among the flags. Kernels set them at a value that is not finite."""

_BLOCK = 8 << 20
"""Floats. Blocks this large get huge pages, and cost nothing until they are touched."""
_SMALL_MAP, _SMALL_ARENA = 1 << 20, 3 << 20
"""Floats that can stay in the caches, beside the weights."""


class Buffer:
    """Floats in a region. Those in the arena get their offset once every step is known."""

    def __init__(self, size: int, region: int = ARENA, offset: int = 0) -> None:
        self.size = round_up(size, LINE) + LINE  # a vector read at the last channel may overhang
        self.region = region
        self.offset = offset


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0


class View(NamedTuple):
    address: Address
    layout: Layout

    def channels(self, start: int, count: int, lanes: int) -> "View":
        address = Address(self.address.buffer, self.address.offset + start)
        return View(address, self.layout._replace(channels=count, lanes=lanes))

    def array(self, region: Array) -> Array:
        """The map in `region`, as a writable (channels, pixels) view."""
        start, layout = self.address.buffer.offset + self.address.offset, self.layout
        return np.ndarray((layout.channels, layout.pixels), np.float32, region, 4 * start, (4, 4 * layout.stride))


def allocate(floats: int) -> Array:
    """Zeros that start on a cache line."""
    memory = np.zeros(floats + LINE, np.float32)
    start = -memory.ctypes.data % (4 * LINE) // 4
    return memory[start : start + floats]


class Regions:
    """Past the first few, each holds constants, or is an array of the caller's."""

    def __init__(self) -> None:
        self.count = FLAGS + 1
        self.constants: dict[int, Array] = {}
        self._block = self._used = 0

    def external(self) -> Address:
        self.count += 1
        return Address(Buffer(0, self.count - 1))

    def constant(self, array: Array) -> Address:
        """Copies the array in, in C order. Integers become int32."""
        address, room = self.room(array.size)
        room.view(np.int32 if array.dtype.kind == "i" else np.float32).reshape(array.shape)[...] = array
        return address

    def room(self, floats: int) -> tuple[Address, Array]:
        """For a constant that the caller writes."""
        buffer = Buffer(floats, self._block, self._used)
        if not self.constants or self._used + buffer.size > len(self.constants[self._block]):
            buffer.region, buffer.offset = self.external().buffer.region, 0
            self.constants[buffer.region] = allocate(max(buffer.size, _BLOCK * (1 + len(self.constants))))
        self._block, self._used = buffer.region, buffer.offset + buffer.size
        return Address(buffer), self.constants[buffer.region][buffer.offset :][:floats]


def lay_out_arena(uses: Sequence[Sequence[Buffer]]) -> int:
    """Gives offsets to the buffers that each stage uses, and returns the arena's size.

    A map that fits the caches follows only maps of its own size. Each line then stays with the thread
    that wrote it last, where otherwise a write would first have to take it from another core.
    """

    def is_small(buffer: Buffer) -> bool:
        return buffer.size < _SMALL_MAP

    small = {buffer for buffers in uses for buffer in buffers if is_small(buffer)}
    blocks: dict[int, Buffer] = {}
    for size in sorted({buffer.size for buffer in small}):
        blocks[size] = Buffer(pack([[buffer for buffer in buffers if buffer.size == size] for buffers in uses]))
    large = [[buffer for buffer in buffers if not is_small(buffer)] for buffers in uses]
    end = pack([list(blocks.values())], pack(large))
    if end > _SMALL_ARENA:  # past the caches, memory counts for more
        end = pack([[blocks.get(buffer.size, buffer) for buffer in buffers] for buffers in uses])
    for buffer in small:
        buffer.offset += blocks[buffer.size].offset
    return end


def pack(uses: Sequence[Sequence[Buffer]], start: int = 0) -> int:
    """Places buffers from `start` on, the largest first, each in the lowest gap that is free while it lives.

    Returns the end.
    """
    lives: dict[Buffer, tuple[int, int]] = {}
    for step, buffers in enumerate(uses):
        lives.update((buffer, (lives.get(buffer, (step,))[0], step)) for buffer in buffers)
    placed: list[Buffer] = []
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        buffer.offset, (first, last) = start, lives[buffer]
        for other in placed:
            if buffer.offset + buffer.size <= other.offset:
                break
            if lives[other][0] <= last and first <= lives[other][1]:
                buffer.offset = max(buffer.offset, other.offset + other.size)
        bisect.insort(placed, buffer, key=lambda buffer: buffer.offset)
    return max((buffer.offset + buffer.size for buffer in placed), default=start)
