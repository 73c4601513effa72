"""Sums and maxima along whole axes, and across groups of channels."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dusknet.engines.native.codegen import Int, Ptr, Var, Vec, const, loop, select
from dusknet.engines.native.codegen.dsl import prefix_mask
from dusknet.engines.native.codegen.vector_math import reduce_lanes
from dusknet.engines.native.kernels import Access, Layout
from dusknet.engines.native.kernels.elementwise import Elementwise, Pixel

_COMBINE: dict[str, tuple[Callable[[Vec, Vec], Vec], float]] = {
    "sum": (operator.add, 0),
    "max": (Vec.strict_maximum, -math.inf),
}
"""For each reduction: how two values combine, and the value that changes nothing."""


@dataclass(frozen=True)
class Reduction(Elementwise):
    """Sums, or takes the largest, along the axes on which the output is smaller than the source."""

    source: Layout
    function: str

    sources = 1

    @property
    def loads(self) -> float:
        output = self.epilogue.layout
        return self.source.pixels * self.source.vectors / (output.pixels * output.vectors)

    def accesses(self) -> Sequence[Access | None]:
        by_line = self.source.total_rows == self.epilogue.layout.total_rows
        return [Access(self.source), *self.epilogue.accesses()] if by_line else ()

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec:
        source, output = self.source, self.epilogue.layout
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
    """The kernel for `ops.DepthMax`: a max pool across channels."""

    source: Layout

    sources = 1

    @property
    def loads(self) -> float:
        return self.source.channels / self.epilogue.layout.channels

    def result(self, sources: list[Ptr], at: Pixel, channel: Int) -> Vec:
        source, lanes, period = self.source, self.epilogue.layout.lanes, self.epilogue.layout.channels
        pixel = sources[0] + source.offset(*at)
        whole_periods = source.channels // period * period
        best = Var((pixel + channel).load(lanes))
        for start in loop(period, whole_periods, period):
            best.value = best.value.strict_maximum((pixel + channel + start).load(lanes))
        if whole_periods < source.channels:
            start = channel + whole_periods
            value = (pixel + start.minimum(source.channels - 1)).load(lanes)
            is_real = prefix_mask(source.channels - start, lanes)
            best.value = select(is_real, best.value.strict_maximum(value), best.value)
        return best.value
