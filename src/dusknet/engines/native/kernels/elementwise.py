"""Kernels that work out each output vector on its own: formulas, rearrangements and reductions."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.codegen.control_flow import Var, loop
from dusknet.engines.native.codegen.dsl import Index, Int, Ptr, Vec, concat, const, prefix_mask, select
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.codegen.vector_math import reduce_lanes
from dusknet.engines.native.kernels.base import Access, Arguments, Kernel, Layout, RowKernel
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.graph.ops import Window


class Place(NamedTuple):
    sample: Index
    y: Int
    x: Int


class Elementwise(RowKernel):
    """The output's formula and nothing else. Subclasses give it a result to start from."""

    sources = 0

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec | None:
        return None

    def accesses(self) -> Sequence[Access | None]:
        return () if self.sources else self.output.accesses()

    def emit(self, call: Arguments) -> None:
        layout = self.output.layout
        sources, writer = call.operands(self.sources), EpilogueEmitter(self.output, call)
        for line in loop(call.first, call.last):
            sample, y = layout.locate(line)
            for x in loop(layout.width):
                for channel in loop(call.first_channel, call.last_channel, layout.lanes):
                    writer.look_ahead(line * layout.width + x, channel)
                    writer.write(self.result(sources, Place(sample, y, x), channel), line * layout.width + x, channel)


class Axis(NamedTuple):
    """Epilogue position i reads the source at start + i * step // repeat, which is zero if outside."""

    start: int = 0
    step: int = 1
    repeat: int = 1

    def source(self, position: Int) -> Int:
        return position * self.step // self.repeat + self.start

    def stays_within(self, count: int, length: int) -> bool:
        return self.start >= 0 and (count - 1) * self.step // self.repeat + self.start < length


@dataclass(frozen=True)
class Resample(Elementwise):
    """Whole pixels moved about: upsampling, cropping, striding and padding."""

    source: Layout
    rows: Axis
    columns: Axis

    sources = 1

    def accesses(self) -> Sequence[Access | None]:
        window = Window(1, self.rows.step, -self.rows.start)
        return [Access(self.source, window, self.rows.repeat), *self.output.accesses()]

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec:
        source, output = self.source, self.output.layout
        y, x = self.rows.source(at.y), self.columns.source(at.x)

        def load(y: Int, x: Int) -> Vec:
            return (sources[0] + source.offset(at.sample, y, x) + channel).load(output.lanes)

        if self.rows.stays_within(output.height, source.height) and self.columns.stays_within(
            output.width, source.width
        ):
            return load(y, x)
        nearest = load(y.nearest_in(source.height), x.nearest_in(source.width))
        return select(y.within(source.height) & x.within(source.width), nearest, nearest.like(0))


@dataclass(frozen=True)
class Lookup(Elementwise):
    """Any rearrangement of one sample. A table has, for each output, 1 + its offset in the source, or 0 for a zero."""

    pads: bool

    sources = 2

    @property
    def reads(self) -> float:
        return self.output.layout.lanes

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec:
        (source, table), layout = sources, self.output.layout
        entries = table + ((at.y * layout.width + at.x) * layout.padded + channel)
        return concat([self._element(source, (entries + lane).load_int()) for lane in range(layout.lanes)])

    def _element(self, source: Ptr, entry: Int) -> Vec:
        if not self.pads:
            return (source + (entry - 1)).load(1)
        return select(entry > 0, (source + (entry - 1).maximum(0)).load(1), Vec.full(0, 1))


_COMBINE: dict[str, tuple[Callable[[Vec, Vec], Vec], float]] = {
    "sum": (operator.add, 0),
    "max": (Vec.maximum, -math.inf),
}


@dataclass(frozen=True)
class Reduction(Elementwise):
    """Sums, or takes the largest, along the axes on which the output is smaller than the source."""

    source: Layout
    function: str

    sources = 1

    @property
    def reads(self) -> float:
        output = self.output.layout
        return self.source.pixels * self.source.vectors / (output.pixels * output.vectors)

    def accesses(self) -> Sequence[Access | None]:
        by_line = self.source.lines == self.output.layout.lines
        return [Access(self.source), *self.output.accesses()] if by_line else ()

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec:
        source, output = self.source, self.output.layout
        combine, neutral = _COMBINE[self.function]
        across_channels = output.channels < source.channels
        total = Var(Vec.full(neutral, source.lanes))
        for sample in loop(source.samples // output.samples):
            # A subtotal for each row keeps long sums accurate, and lets rows overlap in the processor.
            for i in loop(source.height // output.height):
                subtotal = Var(Vec.full(neutral, source.lanes))
                for j in loop(source.width // output.width):
                    pixel = sources[0] + source.offset(sample + at.sample, at.y + i, at.x + j)
                    value = self._all_channels(pixel) if across_channels else (pixel + channel).load(source.lanes)
                    subtotal.value = combine(subtotal.value, value)
                total.value = combine(total.value, subtotal.value)
        return reduce_lanes(total.value, combine).shuffle([0] * output.lanes) if across_channels else total.value

    def _all_channels(self, pixel: Ptr) -> Vec:
        combine, neutral = _COMBINE[self.function]
        lanes = self.source.lanes
        last = self.source.padded - lanes
        real = prefix_mask(const(self.source.channels - last), lanes)
        total = Var(select(real, (pixel + last).load(lanes), Vec.full(neutral, lanes)))
        for channel in loop(0, last, lanes):
            total.value = combine(total.value, (pixel + channel).load(lanes))
        return total.value


@dataclass(frozen=True)
class DepthMax(Elementwise):
    source: Layout

    sources = 1

    @property
    def reads(self) -> float:
        return self.source.channels / self.output.layout.channels

    def result(self, sources: list[Ptr], at: Place, channel: Int) -> Vec:
        source, lanes, period = self.source, self.output.layout.lanes, self.output.layout.channels
        pixel = sources[0] + source.offset(*at)
        whole_periods = source.channels // period * period
        best = Var((pixel + channel).load(lanes))
        for start in loop(period, whole_periods, period):
            best.value = best.value.maximum((pixel + channel + start).load(lanes))
        if whole_periods < source.channels:
            start = channel + whole_periods
            value = (pixel + start.minimum(source.channels - 1)).load(lanes)
            best.value = select(prefix_mask(source.channels - start, lanes), best.value.maximum(value), best.value)
        return best.value


@dataclass(frozen=True)
class Move(Kernel):
    """Copies floats to the same place or an earlier one. Parts count floats, in multiples of four."""

    def emit(self, call: Arguments) -> None:
        source, destination = call.operands(2)
        whole = call.last // LINE * LINE
        for first, last, step in ((call.first, whole, LINE), (whole, call.last, 4)):
            for offset in loop(first, last, step):
                (destination + offset).store((source + offset).load(step))
