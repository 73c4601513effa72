"""The way of a kernel's results through its formula into memory."""

import functools
import operator
from collections.abc import Iterator
from contextlib import contextmanager

from dusknet.engines.native.codegen import vector_math
from dusknet.engines.native.codegen.control_flow import loop, when
from dusknet.engines.native.codegen.dsl import Bool, Index, Int, Vec
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Arguments, Epilogue, Term, ceil_div

_LEAD = 512
"""Floats of work by which a prefetch runs ahead."""


class EpilogueEmitter:
    """Applies an Epilogue's formula and stores the value. It takes the call's next operands."""

    def __init__(self, output: Epilogue, call: Arguments) -> None:
        self._output = output
        self._destination, *self._operands = call.operands(1 + len(output.operands))

    def write(self, result: Vec | None, pixel: Int, channel: Index, step: int = 0) -> None:
        """Writes the pixel `step` after `pixel`. Constant steps make for simple addresses."""
        layout = self._output.layout
        values: list[Vec] = []
        for term in self._output.formula:
            function, arguments, number = term
            if function == "result":
                assert result is not None
                values.append(result)
            elif function in ("number", "operand"):
                values.append(self._given(term, pixel, channel, step))
            elif function == "power":
                values.append(vector_math.power(values[arguments[0]], number))
            else:
                values.append(vector_math.FUNCTIONS[function](*(values[i] for i in arguments)))
        (self._destination + (pixel * layout.stride + channel) + step * layout.stride).store(values[-1])

    @contextmanager
    def when_needed(self, pixel: Int, count: int, first: Int, last: Int) -> Iterator[None]:
        """Passes over the work for some pixels and channels, if the formula will choose a number for all of them."""
        function, arguments, _ = self._output.formula[-1]
        terms = [self._output.formula[index] for index in arguments[:3] if function == "if_greater"]
        if not terms or not all(map(self._is_one_float, terms)):
            yield
            return

        def takes_number(step: int) -> Bool:
            left, right = (self._given(term, pixel, 0, step) for term in terms[:2])
            return left > right

        layout = self._output.layout
        all_do = functools.reduce(operator.and_, map(takes_number, range(count))).first_lane()
        with when(~all_do):
            yield
        with when(all_do):
            for each in loop(pixel, pixel + count):
                for channel in loop(first, last, layout.lanes):
                    (self._destination + (each * layout.stride + channel)).store(self._given(terms[2], each, 0, 0))

    def prefetch_for_write(self, pixel: Int, channel: Index, channels: int) -> None:
        """Starts to fetch the cache lines that `write` will need there."""
        whole = self._output.layout
        for line in range(0, channels, LINE):
            (self._destination + (pixel * whole.stride + channel) + line).prefetch_for_write()
        for layout, address in zip(self._output.operands, self._operands, strict=True):
            if layout.pixels == whole.pixels and layout.channels > 1:
                (address + (pixel * layout.stride + channel)).prefetch(channels)

    def look_ahead(self, pixel: Int, channel: Index) -> None:
        """Prefetches from maps that are slices of others, whose gaps the processor does not see past."""
        whole = self._output.layout
        for layout, address in zip((whole, *self._output.operands), (self._destination, *self._operands), strict=True):
            if layout.pixels == whole.pixels and layout.stride > layout.padded + LINE:
                later = ceil_div(_LEAD, layout.padded) * layout.stride
                (address + (pixel * layout.stride + channel) + later).prefetch(1)

    def _is_one_float(self, term: Term) -> bool:
        """For a whole pixel."""
        if term.function == "operand":
            return self._output.operands[term.arguments[0]].channels == 1
        return term.function == "number"

    def _given(self, term: Term, pixel: Int, channel: Index, step: int) -> Vec:
        """A number, or an operand broadcast along the axes on which it has size 1."""
        if term.function == "number":
            return Vec.full(term.number, self._output.layout.lanes)
        (index,) = term.arguments
        own, whole, address = self._output.operands[index], self._output.layout, self._operands[index]
        if own.channels > 1:
            address += channel
        if own.pixels == whole.pixels:
            address = address + pixel * own.stride + step * own.stride
        elif own.pixels > 1:
            sample, y = whole.locate((pixel + step) // whole.width)
            address += own.offset(sample % own.samples, y % own.height, (pixel + step) % whole.width % own.width)
        return address.load(whole.lanes) if own.channels > 1 else address.broadcast(whole.lanes)
