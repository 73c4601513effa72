"""Pixels from anywhere in an 8-bit picture, one in each lane."""

from llvmlite import ir

from dusknet.engines.native.codegen.dsl import F32, I8, I32, I64, Index, Int, Ptr, Vec, builder, integer


def offsets_of(rows: Vec, columns: Vec, pitch: Int, channels: int) -> list[Int]:
    """In bytes. They are worked out in integers, for a float is exact only to 16 million."""
    integers, lanes = ir.VectorType(I32, rows.lanes), rows.lanes
    pitches = builder().insert_element(integers(None), builder().trunc(pitch.value, I32), I32(0))
    pitches = builder().shuffle_vector(pitches, pitches, integers([0] * lanes))
    lines = builder().mul(builder().fptosi(rows.value, integers), pitches)
    offsets = builder().add(
        lines, builder().mul(builder().fptosi(columns.value, integers), integers([channels] * lanes))
    )
    return [Int(builder().zext(builder().extract_element(offsets, I32(lane)), I64)) for lane in range(lanes)]


def bytes_at(picture: Ptr, offsets: list[Int], start: Index, count: int) -> list[Vec]:
    """The `count` bytes from `start` past each offset, a vector for each. They are loaded a word at a time."""
    size, lanes = min(count, 4), len(offsets)
    integers, planes = ir.VectorType(I32, lanes), list[Vec]()
    while len(planes) < count:
        first = min(len(planes), count - size)  # the last word overlaps the one before, so as to read nothing beyond
        base, words = builder().gep(picture.value, [integer(start + first)], source_etype=I8), integers(None)
        for lane, offset in enumerate(offsets):
            word = builder().load(
                builder().gep(base, [offset.value], source_etype=I8), typ=ir.IntType(8 * size), align=1
            )
            words = builder().insert_element(words, builder().zext(word, I32), I32(lane))
        for place in range(len(planes) - first, size):
            byte = builder().and_(builder().lshr(words, integers([8 * place] * lanes)), integers([255] * lanes))
            planes.append(Vec(builder().sitofp(byte, ir.VectorType(F32, lanes))))
    return planes
