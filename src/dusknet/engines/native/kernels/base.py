"""What every kernel has: arguments, a loop nest to emit, and a way to cut its work into tasks."""

import itertools
import re
from collections.abc import Sequence

from dusknet.engines.native.codegen import F32, U8, DType, Ptr
from dusknet.engines.native.codegen.dsl import Words
from dusknet.engines.native.kernels.layout import Access, ceil_div

Bounds = tuple[int, int, int, int]
"""The work of one call: usually half-open ranges of positions and of channels. Each kernel says what they count."""

SCRATCH, ARENA, FLAGS = range(3)
"""The first memory regions: the thread's own, that of the maps, and that for reports to the caller."""


class Arguments:
    """Reads a kernel's arguments from its call's record: the bounds, then each operand's region and byte offset."""

    def __init__(self, record: Words, regions: Words) -> None:
        self.bounds = [record[i] for i in range(4)]
        self.first, self.last, self.first_channel, self.last_channel = self.bounds
        self.scratch = regions.pointer(SCRATCH, U8)
        self._next, self._regions = record + 4, regions

    def operand(self, dtype: DType = F32) -> Ptr:
        """The address of the next operand."""
        pair, self._next = self._next, self._next + 2
        return (self._regions.pointer(pair[0], U8) + pair[1]).view(dtype)

    def operands(self, count: int) -> list[Ptr]:
        return [self.operand() for _ in range(count)]

    def scratch_arrays(self, arrays: Sequence[tuple[int, DType]]) -> list[Ptr]:
        """The addresses of arrays with these lengths and types, one after another in the thread's scratch memory."""
        return [(self.scratch + total_bytes(arrays[:i])).view(dtype) for i, (_, dtype) in enumerate(arrays)]


def total_bytes(arrays: Sequence[tuple[int, DType]]) -> int:
    return sum(length * dtype.itemsize for length, dtype in arrays)


class Kernel:
    """The base of all kernels. Each is a frozen dataclass, whose fields decide its code and key the cache."""

    @property
    def label(self) -> str:
        """Its name in profiles and plans."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(self).__name__).lower()

    @property
    def scratch(self) -> Sequence[tuple[int, DType]]:
        """The length and type of each array that it needs in the thread's own memory."""
        return ()

    @property
    def elements(self) -> int:
        """The elements that it writes. The cost model prices a kernel by these if it has no rule for its kind."""
        raise NotImplementedError

    def generate(self, record: Words, regions: Words) -> None:
        self.emit(Arguments(record, regions))

    def emit(self, arguments: Arguments) -> None:
        raise NotImplementedError

    def tasks(self, count: int) -> list[Bounds]:
        """Cuts the work into about `count` calls that may run in any order."""
        raise NotImplementedError

    def accesses(self) -> Sequence[Access | None]:
        """For row fusion: an Access for each operand that is a map, and None for others. Empty if it cannot fuse."""
        return ()

    def band(self, top: int, bottom: int) -> Bounds:
        """For row fusion: the bounds that compute the result's rows from `top` to `bottom`."""
        raise NotImplementedError


def divide(total: int, pieces: int, multiple: int = 1) -> list[tuple[int, int]]:
    """Cuts range(total) into at most `pieces` nearly equal ranges, which start on multiples of `multiple`."""
    units = ceil_div(total, multiple)
    pieces = max(1, min(pieces, units))
    cuts = [min(total, units * i // pieces * multiple) for i in range(pieces + 1)]
    return list(itertools.pairwise(cuts))


def grid(positions: Sequence[tuple[int, int]], channels: Sequence[tuple[int, int]] = ((0, 0),)) -> list[Bounds]:
    """The bounds of every pair of a range of positions and a range of channels."""
    return [(*some_positions, *some_channels) for some_positions in positions for some_channels in channels]
