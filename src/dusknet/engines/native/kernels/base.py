"""What every kernel has: maps in memory, a part of the work to do, and a formula for its results."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.codegen.dsl import Index, Int, Ptr, Words
from dusknet.engines.native.codegen.target import LINE
from dusknet.graph.ops import Window

Bounds = tuple[int, int, int, int]
"""One call's share of the work: a range of positions, then a range of channels, in the kernel's own units."""

SCRATCH, ARENA, FLAGS = range(3)
"""The first memory regions: the thread's own, that of the maps, and that for reports to the caller."""

_SLOW_FUNCTIONS = {"exp": 5, "sigmoid": 8, "tanh": 10, "power": 12, "divide": 3, "sqrt": 4}


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


class Layout(NamedTuple):
    """Maps, channels last, sample after sample. Kernels write whole vectors, so lanes past `channels` hold junk."""

    channels: int
    height: int
    width: int
    lanes: int
    stride: int
    """Floats from one pixel to the next; more than `padded` where the map is a slice of another."""
    samples: int = 1

    @property
    def lines(self) -> int:
        """The rows of all samples."""
        return self.samples * self.height

    @property
    def pixels(self) -> int:
        return self.lines * self.width

    def locate(self, line: Int) -> tuple[Index, Int]:
        """A line's sample, and its row there."""
        return (0, line) if self.samples == 1 else (line // self.height, line % self.height)

    def pixel(self, sample: Index, y: Index, x: Index) -> Index:
        return (sample * self.height + y) * self.width + x

    def offset(self, sample: Index, y: Index, x: Index) -> Index:
        return self.pixel(sample, y, x) * self.stride

    @property
    def padded(self) -> int:
        return round_up(self.channels, self.lanes)

    @property
    def vectors(self) -> int:
        return ceil_div(self.channels, self.lanes)


class Access(NamedTuple):
    """How a kernel uses a map: which of its lines belong to which lines of the result."""

    layout: Layout
    window: Window = Window(1)
    repeat: int = 1
    """Rows of the result for each position of the window."""
    writes: bool = False

    @property
    def floats(self) -> int:
        return self.layout.pixels * self.layout.padded

    def lines(self, top: int, bottom: int, result: Layout) -> tuple[int, int]:
        window, height = self.window, self.layout.height
        if self.layout.samples < result.samples:
            return 0, self.layout.lines

        def reach(line: int, cell: int) -> int:
            sample, y = divmod(line, result.height)
            return sample * height + min(max(y // self.repeat * window.stride - window.before + cell, 0), height - 1)

        return reach(top, 0), reach(bottom - 1, window.span - 1) + 1


class Term(NamedTuple):
    """A step of a formula: "result", "operand" or "number", or else a function of earlier terms."""

    function: str
    arguments: tuple[int, ...] = ()
    number: float = 0


class Epilogue(NamedTuple):
    """Where a kernel's results go, and the elementwise formula that they pass through on the way."""

    layout: Layout
    formula: tuple[Term, ...] = (Term("result"),)
    operands: tuple[Layout, ...] = ()

    def accesses(self) -> list[Access]:
        return [Access(self.layout, writes=True), *map(Access, self.operands)]

    @property
    def cycles(self) -> float:
        """For one vector."""
        return 1 + sum(_SLOW_FUNCTIONS.get(term.function, 0.3) for term in self.formula)


class Arguments:
    """A kernel's arguments. They lie in a record: the part, then a (region, offset) pair for each operand."""

    def __init__(self, record: Words, regions: Words) -> None:
        self.part = [record[i] for i in range(4)]
        self.first, self.last, self.first_channel, self.last_channel = self.part
        self.scratch = regions.floats(SCRATCH)
        self._next, self._regions = record + 4, regions

    def operand(self) -> Ptr:
        pair, self._next = self._next, self._next + 2
        return self._regions.floats(pair[0]) + pair[1]

    def operands(self, count: int) -> list[Ptr]:
        return [self.operand() for _ in range(count)]


class Kernel:
    @property
    def scratch(self) -> int:
        """Floats that it needs of the thread's own memory."""
        return 0

    @property
    def label(self) -> str:
        return type(self).__name__.lower()

    def generate(self, record: Words, regions: Words) -> None:
        self.emit(Arguments(record, regions))

    def emit(self, call: Arguments) -> None:
        raise NotImplementedError

    def parts(self, threads: int) -> list[Bounds]:
        raise NotImplementedError

    # A kernel that can compute any band of lines on its own also has these three.

    def accesses(self) -> Sequence[Access | None]:
        """One for each operand; None for those that are no maps."""
        return ()

    def band(self, top: int, bottom: int) -> Bounds:
        raise NotImplementedError

    @property
    def cycles(self) -> float:
        """Roughly, for all of the work."""
        raise NotImplementedError


@dataclass(frozen=True)
class RowKernel(Kernel):
    """Its parts count the output's lines and channels."""

    output: Epilogue

    @property
    def reads(self) -> float:
        """Loads or multiply-adds for one vector of the result."""
        return 0

    @property
    def cycles(self) -> float:
        return self.output.layout.pixels * self.output.layout.vectors * (0.6 * self.reads + self.output.cycles)

    def band(self, top: int, bottom: int) -> Bounds:
        return (top, bottom, 0, self.output.layout.padded)

    def parts(self, threads: int) -> list[Bounds]:
        count = task_count(self.cycles, threads)
        rows = divide(self.output.layout.lines, count)
        return grid(rows, divide(self.output.layout.padded, count // len(rows), LINE))


TASK_CYCLES = 10_000
"""Less work than this is not worth handing to another thread."""


def task_count(cycles: float, threads: int) -> int:
    """Several tasks for each thread, so that one that is held up delays little."""
    count = min(int(cycles / TASK_CYCLES), 8 * threads)
    return 1 if threads == 1 or count < 1 else round_up(count, threads)


def divide(total: int, pieces: int, multiple: int = 1) -> list[tuple[int, int]]:
    """At most `pieces` nearly equal ranges, which start on multiples of `multiple`."""
    units = ceil_div(total, multiple)
    pieces = max(1, min(pieces, units))
    cuts = [min(total, units * i // pieces * multiple) for i in range(pieces + 1)]
    return list(itertools.pairwise(cuts))


def grid(positions: Sequence[tuple[int, int]], channels: Sequence[tuple[int, int]]) -> list[Bounds]:
    return [(*some_positions, *some_channels) for some_positions in positions for some_channels in channels]
