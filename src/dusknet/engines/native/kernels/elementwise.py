"""Kernels that compute each output vector on its own: a bare epilogue, and rearrangements of a map."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.codegen import F32, I32, U8, Index, Int, Ptr, Vec, concat, loop, per_line, select
from dusknet.engines.native.codegen.dtypes import LINE_BYTES
from dusknet.engines.native.kernels import Access, Arguments, Bounds, Epilogue, EpilogueEmitter, Kernel, Layout
from dusknet.engines.native.kernels.base import divide, grid
from dusknet.graph.ops import Window


@dataclass(frozen=True)
class RowKernel(Kernel):
    """A kernel whose bounds count the result's rows and channels."""

    epilogue: Epilogue

    @property
    def loads(self) -> float:
        """Loads or multiply-adds for each vector of the result, by which the cost model prices it."""
        return 0

    def band(self, top: int, bottom: int) -> Bounds:
        return (top, bottom, 0, self.epilogue.layout.padded)

    def tasks(self, count: int) -> list[Bounds]:
        rows = divide(self.epilogue.layout.total_rows, count)
        return grid(rows, divide(self.epilogue.layout.padded, count // len(rows), per_line()))


class Pixel(NamedTuple):
    sample: Index
    y: Int
    x: Int


class Elementwise(RowKernel):
    """An epilogue on its own. Subclasses give it a `result` to start from, which they read from `sources` maps."""

    sources = 0

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec | None:
        return None

    def accesses(self) -> Sequence[Access | None]:
        return () if self.sources else self.epilogue.accesses()

    def emit(self, arguments: Arguments) -> None:
        layout = self.epilogue.layout
        sources, epilogue = arguments.operands(self.sources), EpilogueEmitter(self.epilogue, arguments)
        for row in loop(arguments.first, arguments.last):
            sample, y = layout.locate(row)
            for x in loop(layout.width):
                for channel in loop(arguments.first_channel, arguments.last_channel, layout.lanes):
                    epilogue.prefetch_ahead(row * layout.width + x, channel)
                    epilogue.store(self.result(sources, Pixel(sample, y, x), channel), row * layout.width + x, channel)


class Axis(NamedTuple):
    """Output position i reads the source at start + i * step // repeat, or a zero if that lies outside."""

    start: int = 0
    step: int = 1
    repeat: int = 1

    def source(self, position: Int) -> Int:
        return position * self.step // self.repeat + self.start

    def stays_within(self, count: int, length: int) -> bool:
        return self.start >= 0 and (count - 1) * self.step // self.repeat + self.start < length


@dataclass(frozen=True)
class Resample(Elementwise):
    """Moves whole pixels: upsampling, cropping, striding and padding."""

    source: Layout
    rows: Axis
    columns: Axis

    sources = 1

    def accesses(self) -> Sequence[Access | None]:
        window = Window(1, self.rows.step, -self.rows.start)
        return [Access(self.source, window, self.rows.repeat), *self.epilogue.accesses()]

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec:
        source, output = self.source, self.epilogue.layout
        y, x = self.rows.source(at.y), self.columns.source(at.x)

        def load(y: Int, x: Int) -> Vec:
            return (sources[0] + source.offset(at.sample, y, x) + channel).load(output.lanes)

        rows_are_real = self.rows.stays_within(output.height, source.height)
        if rows_are_real and self.columns.stays_within(output.width, source.width):
            return load(y, x)
        nearest = load(y.clamp(source.height), x.clamp(source.width))
        return select(y.within(source.height) & x.within(source.width), nearest, nearest.like(0))


@dataclass(frozen=True)
class Gather(Elementwise):
    """Any rearrangement of one sample. An int32 table has 1 + each output's offset in the source, or 0 for a zero."""

    pads: bool

    sources = 2

    @property
    def loads(self) -> float:
        return self.epilogue.layout.lanes

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec:
        (source, table), layout = sources, self.epilogue.layout
        entries = table.view(I32) + ((at.y * layout.width + at.x) * layout.padded + channel)
        return concat([self._element(source, entries[lane]) for lane in range(layout.lanes)])

    def _element(self, source: Ptr, entry: Int) -> Vec:
        if not self.pads:
            return (source + (entry - 1)).load(1)
        return select(entry > 0, (source + (entry - 1).maximum(0)).load(1), Vec.full(0, 1))


@dataclass(frozen=True)
class Memmove(Kernel):
    """Copies memory to the same address or a lower one. Bounds count bytes, in multiples of 16."""

    def emit(self, arguments: Arguments) -> None:
        source, destination = arguments.operand(U8), arguments.operand(U8)
        whole = arguments.last // LINE_BYTES * LINE_BYTES
        for first, last, step in ((arguments.first, whole, LINE_BYTES), (whole, arguments.last, 16)):
            for offset in loop(first, last, step):  # not as bytes, whose vectors some processors would split
                (destination + offset).view(F32).store((source + offset).view(F32).load(step // F32.itemsize))
