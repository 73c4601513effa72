"""Gathers pixels from anywhere in an 8-bit picture, one into each lane."""

from llvmlite import ir

from dusknet.engines.native.codegen import F32, I32, Index, Int, Ptr, Vec
from dusknet.engines.native.codegen.dsl import INT32, broadcast, builder


def offsets_of(rows: Vec, columns: Vec, pitch: Int, channels: int) -> list[Int]:
    """The byte offset of each lane's pixel. It is computed in integers, since a float is exact only to 16 million."""
    offsets = rows.cast(I32) * broadcast(pitch, rows.lanes, I32) + columns.cast(I32) * channels
    return [offsets.lane(lane) for lane in range(rows.lanes)]


def bytes_at(picture: Ptr, offsets: list[Int], start: Index, count: int) -> list[Vec]:
    """The `count` bytes from `start` past each offset, as a float vector for each byte. They load four at a time."""
    size, planes = min(count, 4), list[Vec]()
    while len(planes) < count:
        first = min(len(planes), count - size)  # the last load overlaps the one before, so as to read nothing beyond
        base, words = picture + (start + first), ir.VectorType(INT32, len(offsets))(None)
        for lane, offset in enumerate(offsets):
            word = builder().load((base + offset).value, typ=ir.IntType(8 * size), align=1)
            words = builder().insert_element(words, builder().zext(word, INT32), INT32(lane))
        planes += [(Vec(words) >> 8 * byte & 255).cast(F32) for byte in range(len(planes) - first, size)]
    return planes
