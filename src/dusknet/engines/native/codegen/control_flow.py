"""The kernel DSL's variables, conditions and loops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic

from dusknet.engines.native.codegen.dsl import POINTER, Bool, Index, Int, Ptr, V, builder, const, integer
from dusknet.engines.native.codegen.dtypes import IR_TYPES, DType


def _reserve(kind: Any, count: int | None = None) -> Any:
    """Stack space, reserved in the entry block so that LLVM can promote it to registers."""
    here = builder().block
    builder().position_at_start(builder().function.entry_basic_block)
    slot = builder().alloca(kind, count)
    builder().position_at_end(here)
    slot.type = POINTER
    return slot


def stack(count: int, dtype: DType) -> Ptr:
    """A small array on the stack. A frame must stay under a page, or Windows would call into its C runtime."""
    return Ptr(_reserve(IR_TYPES[dtype], count), dtype)


class Var(Generic[V]):
    """A value that changes in a loop. It lives in a register."""

    def __init__(self, initial: V) -> None:
        self._initial = initial
        self._slot = _reserve(initial.value.type)
        self.value = initial

    @property
    def value(self) -> V:
        return self._initial.holding(builder().load(self._slot, typ=self._initial.value.type))

    @value.setter
    def value(self, new: V) -> None:
        builder().store(new.value, self._slot)


@contextmanager
def when(condition: Bool) -> Iterator[None]:
    with builder().if_then(condition.value):
        yield


@contextmanager
def while_(condition: Callable[[], Bool]) -> Iterator[None]:
    test, body, after = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().value, body, after)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(after)


def until(condition: Callable[[], Bool]) -> Iterator[None]:
    """A do-while loop: the body runs, and repeats until the condition holds."""
    body, after = builder().append_basic_block(), builder().append_basic_block()
    builder().branch(body)
    builder().position_at_end(body)
    yield
    builder().cbranch(condition().value, after, body)
    builder().position_at_end(after)


def loop(first: Index, second: Index | None = None, step: int = 1) -> Iterator[Int]:
    """Like `range`, but the body is generated once and repeats when the kernel runs."""
    start, stop = (0, first) if second is None else (first, second)
    if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
        yield from map(const, range(start, stop, step))
        return
    counter = Var(Int(integer(start)))
    body, after = builder().append_basic_block(), builder().append_basic_block()
    builder().cbranch((counter.value < stop).value, body, after)
    builder().position_at_end(body)
    index = counter.value
    yield index
    counter.value = following = index + step
    builder().cbranch((following < stop).value, body, after)
    builder().position_at_end(after)


def spans(first: Index, last: Index, length: int) -> Iterator[tuple[Int, Int]]:
    """Loops over a range in spans of that length, of which the last may be shorter, and gives each one's ends."""
    for start in loop(first, last, length):
        yield start, (start + length).minimum(last)


def pieces(count: int, size: int) -> Iterator[tuple[Int, int]]:
    """Loops over as few pieces of at most `size` as cover `count`, and gives each one's start and length.

    The lengths differ by one at most, so the body is generated at most twice.
    """
    number = -(-count // size)
    short, longer = divmod(count, number)
    for first, repeats, length in ((0, longer, short + 1), (longer * (short + 1), number - longer, short)):
        for offset in loop(first, first + repeats * length, length):
            yield offset, length


def loops(*counts: int) -> Iterator[tuple[Int, ...]]:
    """A nest of loops, the outermost first."""
    if not counts:
        yield ()
        return
    for index in loop(counts[0]):
        for others in loops(*counts[1:]):
            yield index, *others
