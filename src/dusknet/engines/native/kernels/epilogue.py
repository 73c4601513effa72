"""The epilogue: elementwise ops (activation, shortcut, sam...) fused into a kernel before its results' store."""

import functools
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dusknet.engines.native.codegen import Bool, Index, Int, Vec, loop, per_line, vector_math, when
from dusknet.engines.native.kernels.base import Arguments
from dusknet.engines.native.kernels.layout import Access, Layout, ceil_div

_PREFETCH_DISTANCE = 512
"""Elements of work by which `prefetch_ahead` runs ahead."""


class Term(NamedTuple):
    """A node of an epilogue: the kernel's "result", an "operand" map, a "number", or a function of earlier terms."""

    function: str
    arguments: tuple[int, ...] = ()
    """The indices of the earlier terms, or the index of the operand."""
    number: float = 0


class Epilogue(NamedTuple):
    """The map that a kernel writes, and the terms that its results pass through. The last term is stored."""

    layout: Layout
    terms: tuple[Term, ...] = (Term("result"),)
    operands: tuple[Layout, ...] = ()

    def accesses(self) -> list[Access]:
        return [Access(self.layout, writes=True), *map(Access, self.operands)]


class EpilogueEmitter:
    """Emits an epilogue's arithmetic, stores and prefetches. The destination and operands are the call's next."""

    def __init__(self, epilogue: Epilogue, arguments: Arguments) -> None:
        self._layout, self._terms, layouts = epilogue
        self._destination = arguments.operand(self._layout.dtype)
        self._operands = [(layout, arguments.operand(layout.dtype)) for layout in layouts]

    def store(self, result: Vec | None, pixel: Int, channel: Index, offset: int = 0) -> None:
        """Finishes one vector of the pixel `offset` after `pixel`. A constant offset makes for a simple address."""
        values: list[Vec] = []
        for term in self._terms:
            function, arguments, number = term
            if function == "result":
                assert result is not None
                values.append(result)
            elif function in ("number", "operand"):
                values.append(self._load(term, pixel, channel, offset))
            elif function == "power":
                values.append(vector_math.power(values[arguments[0]], number))
            else:
                values.append(vector_math.FUNCTIONS[function](*(values[i] for i in arguments)))
        stride = self._layout.stride
        (self._destination + (pixel * stride + channel) + offset * stride).store(values[-1])

    @contextmanager
    def unless_masked(self, pixel: Int, count: int, first_channel: Int, last_channel: Int) -> Iterator[None]:
        """Skips the enclosed work if the last term is a per-pixel mask that discards the result of all `count` pixels.

        The objectness gate makes such masks.
        """
        function, arguments, _ = self._terms[-1]
        terms = [self._terms[index] for index in arguments[:3] if function == "if_greater"]
        if not terms or not all(map(self._is_per_pixel, terms)):
            yield
            return

        def is_masked(offset: int) -> Bool:
            left, right = (self._load(term, pixel, 0, offset) for term in terms[:2])
            return left > right

        all_masked = functools.reduce(operator.and_, map(is_masked, range(count))).first_lane()
        with when(~all_masked):
            yield
        with when(all_masked):
            for each in loop(pixel, pixel + count):
                for channel in loop(first_channel, last_channel, self._layout.lanes):
                    (self._destination + (each * self._layout.stride + channel)).store(self._load(terms[2], each, 0, 0))

    def prefetch(self, pixel: Int, channel: Index, channels: int) -> None:
        """Starts to fetch the cache lines that `store` will write and read for some channels of a pixel."""
        for line in range(0, channels, per_line(self._layout.dtype)):
            (self._destination + (pixel * self._layout.stride + channel) + line).prefetch_for_write()
        for layout, address in self._operands:
            if layout.pixels == self._layout.pixels and layout.channels > 1:
                (address + (pixel * layout.stride + channel)).prefetch(channels)

    def prefetch_ahead(self, pixel: Int, channel: Index) -> None:
        """Prefetches later pixels of maps that are channel slices, whose gaps defeat the hardware prefetcher."""
        for layout, address in [(self._layout, self._destination), *self._operands]:
            if layout.pixels == self._layout.pixels and layout.stride > layout.padded + per_line(layout.dtype):
                later = ceil_div(_PREFETCH_DISTANCE, layout.padded) * layout.stride
                (address + (pixel * layout.stride + channel) + later).prefetch(1)

    def _is_per_pixel(self, term: Term) -> bool:
        """Whether a term is loaded, and has one value for all of a pixel's channels."""
        if term.function == "operand":
            return self._operands[term.arguments[0]][0].channels == 1
        return term.function == "number"

    def _load(self, term: Term, pixel: Int, channel: Index, offset: int) -> Vec:
        """A number, or an operand broadcast along the axes on which it has size 1."""
        whole = self._layout
        if term.function == "number":
            return Vec.full(term.number, whole.lanes)
        own, address = self._operands[term.arguments[0]]
        if own.channels > 1:
            address += channel
        if own.pixels == whole.pixels:
            address = address + pixel * own.stride + offset * own.stride
        elif own.pixels > 1:
            sample, y = whole.locate((pixel + offset) // whole.width)
            address += own.offset(sample % own.samples, y % own.height, (pixel + offset) % whole.width % own.width)
        return address.load(whole.lanes) if own.channels > 1 else address.broadcast(whole.lanes)
