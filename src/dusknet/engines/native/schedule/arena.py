"""The arena: one block of memory for all maps, in which buffers whose lifetimes do not overlap share space."""

import bisect
from collections.abc import Sequence

from dusknet.engines.native.codegen import U8
from dusknet.engines.native.schedule.memory import Buffer

_SMALL_MAP_BYTES, _SMALL_ARENA_BYTES = 4 << 20, 12 << 20
"""A map and an arena that can stay in the caches, beside the weights."""


def lay_out_arena(uses: Sequence[Sequence[Buffer]]) -> int:
    """Gives offsets to the buffers that each stage uses, and returns the arena's size in bytes.

    A small map reuses only the space of maps of its own size. Each cache line then stays with the thread that wrote it
    last, where otherwise a write would first have to take it from another core.
    """
    small = {buffer for buffers in uses for buffer in buffers if buffer.nbytes < _SMALL_MAP_BYTES}
    pools: dict[int, Buffer] = {}
    for size in sorted({buffer.nbytes for buffer in small}):
        pools[size] = Buffer(assign_offsets([[b for b in buffers if b.nbytes == size] for buffers in uses]), U8)
    large = [[buffer for buffer in buffers if buffer not in small] for buffers in uses]
    end = assign_offsets([list(pools.values())], assign_offsets(large))
    if end > _SMALL_ARENA_BYTES:  # the caches cannot hold it anyway, so save memory instead
        end = assign_offsets([[pools.get(buffer.nbytes, buffer) for buffer in buffers] for buffers in uses])
    for buffer in small:
        buffer.offset += pools[buffer.nbytes].offset
    return end


def assign_offsets(uses: Sequence[Sequence[Buffer]], start: int = 0) -> int:
    """Puts each buffer, the largest first, in the lowest gap past `start` that is free for its life. Gives the end."""
    lifetimes: dict[Buffer, tuple[int, int]] = {}
    for time, buffers in enumerate(uses):
        lifetimes.update((buffer, (lifetimes.get(buffer, (time,))[0], time)) for buffer in buffers)
    placed: list[Buffer] = []
    for buffer in sorted(lifetimes, key=lambda buffer: -buffer.nbytes):
        buffer.offset, (first, last) = start, lifetimes[buffer]
        for other in placed:
            if buffer.offset + buffer.nbytes <= other.offset:
                break
            if lifetimes[other][0] <= last and first <= lifetimes[other][1]:
                buffer.offset = max(buffer.offset, other.offset + other.nbytes)
        bisect.insort(placed, buffer, key=lambda buffer: buffer.offset)
    return max((buffer.offset + buffer.nbytes for buffer in placed), default=start)
