"""Between the caller's planes (NCHW) and the engine's channels-last maps.

Both ways go through squares of four pixels by four channels, and raise a flag at a value that is not finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dusknet.engines.native.codegen.control_flow import Var, loop, spans, when
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec, concat, target
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Access, Arguments, Bounds, Kernel, Layout, divide, grid, task_count

BLOCK = 4


def transposed(vectors: list[Vec]) -> list[Vec]:
    """Turns the squares of four vectors by four lanes that lie side by side. What is missing is filled with copies."""
    lanes = max(BLOCK, vectors[0].lanes)
    filled = [min(lane, vectors[0].lanes - 1) for lane in range(lanes)]
    a, b, c, d = (vectors[min(i, len(vectors) - 1)].shuffle(filled) for i in range(BLOCK))

    def mixed(left: Vec, right: Vec, pattern: list[int]) -> Vec:
        """The pattern numbers four lanes of each."""
        starts = range(0, lanes, BLOCK)
        return left.shuffle([start + i % BLOCK + i // BLOCK * lanes for start in starts for i in pattern], right)

    pairs = [(mixed(a, b, zipped), mixed(c, d, zipped)) for zipped in ([0, 4, 1, 5], [2, 6, 3, 7])]
    return [mixed(ab, cd, halves) for ab, cd in pairs for halves in ([0, 1, 4, 5], [2, 3, 6, 7])]


class _FiniteCheck:
    def __init__(self, lanes: int) -> None:
        self._probes = [Var(Vec.full(0, lanes)) for _ in range(BLOCK)]

    def see(self, vectors: list[Vec]) -> None:
        for probe, vector in zip(self._probes, vectors, strict=False):
            probe.value = vector * 0 + probe.value  # infinity times zero is NaN too

    def report(self, flag: Ptr) -> None:
        first, *others = (probe.value for probe in self._probes)
        with when(sum(others, first).any_nan()):
            flag.store(Vec.full(1, 1))


@dataclass(frozen=True)
class _Crossing(Kernel):
    layout: Layout

    @property
    def cycles(self) -> float:
        return 0.5 * self.layout.pixels * self.layout.padded

    def parts(self, threads: int) -> list[Bounds]:
        return [self.band(*rows) for rows in divide(self.layout.lines, task_count(self.cycles, threads))]


@dataclass(frozen=True)
class NchwToNhwc(_Crossing):
    """Also writes the zero margins that a first convolution needs. Parts count the map's lines."""

    top: int
    left: int
    height: int
    width: int

    def accesses(self) -> Sequence[Access | None]:
        return [None, None, Access(self.layout, writes=True)]

    def band(self, top: int, bottom: int) -> Bounds:
        return (top, bottom, 0, 0)

    def emit(self, call: Arguments) -> None:
        planes, flag, destination = call.operands(3)
        layout, pixels = self.layout, min(BLOCK, self.width)
        channels, check = min(BLOCK, layout.channels), _FiniteCheck(pixels)
        for row in loop(call.first, call.last):
            line, (sample, y) = destination + row * (layout.width * layout.stride), layout.locate(row)
            y -= self.top
            self._clear(line, 0, self.left)
            self._clear(line, self.left + self.width, layout.width)
            with when(~y.within(self.height)):
                self._clear(line, self.left, self.left + self.width)
            with when(y.within(self.height)):
                # The last block of each axis overlaps the one before.
                for c in loop(0, layout.channels, BLOCK):
                    channel = c.minimum(layout.channels - channels)
                    for column in loop(0, self.width, pixels):
                        x = column.minimum(self.width - pixels)
                        first = planes + (((channel + sample * layout.channels) * self.height + y) * self.width + x)
                        runs = [(first + i * self.height * self.width).load(pixels) for i in range(channels)]
                        check.see(runs)
                        start = line + ((x + self.left) * layout.stride + channel)
                        start.store_many(transposed(runs)[:pixels], layout.stride)
        check.report(flag)

    def _clear(self, line: Ptr, start: int, stop: int) -> None:
        for x in loop(start, stop):
            for channel in loop(0, self.layout.padded, self.layout.lanes):
                (line + (x * self.layout.stride + channel)).store(Vec.full(0, self.layout.lanes))


class NhwcToNchw(_Crossing):
    """Parts count pixels and channels."""

    _RUN = 64
    """Pixels that stay in the first cache while their channels go out."""

    @property
    def _pixels(self) -> int:
        """Of a block: as many squares as a vector and a line of the map hold."""
        width = self.layout.width
        return width if width < BLOCK else min(target().lanes, 1 << width.bit_length() - 1)

    def accesses(self) -> Sequence[Access | None]:
        return [Access(self.layout), None, Access(self.layout, writes=True)]

    def band(self, top: int, bottom: int) -> Bounds:
        return (top * self.layout.width, bottom * self.layout.width, 0, self.layout.channels)

    def parts(self, threads: int) -> list[Bounds]:
        pixels = [part[:2] for part in super().parts(threads)]
        return grid(pixels, divide(self.layout.channels, task_count(self.cycles, threads) // len(pixels), LINE))

    def emit(self, call: Arguments) -> None:
        source, flag, planes = call.operands(3)
        layout, plane = self.layout, self.layout.height * self.layout.width
        check = _FiniteCheck(self._pixels)
        for sample in loop(call.first // plane, (call.last - 1) // plane + 1):
            first, last = (call.first - sample * plane).maximum(0), (call.last - sample * plane).minimum(plane)
            maps = source + layout.offset(sample, 0, 0), planes + sample * (layout.channels * plane)
            for run in spans(first, last, self._RUN):
                for channel in loop(call.first_channel, call.last_channel, BLOCK):
                    for pixel in loop(*run, self._pixels):
                        check.see(self._block(*maps, pixel, last, channel))
        check.report(flag)

    def _block(self, source: Ptr, planes: Ptr, pixel: Int, last: Int, channel: Int) -> list[Vec]:
        """The last block of each axis overlaps the one before."""
        layout, plane = self.layout, self.layout.height * self.layout.width
        pixels, channels = self._pixels, min(BLOCK, layout.channels)
        pixel, channel = pixel.minimum(last - pixels), channel.minimum(layout.channels - channels)
        first = source + (pixel * layout.stride + channel)
        cells = first.load_many(pixels, layout.stride, BLOCK)
        block = transposed([concat(cells[i::BLOCK]) for i in range(min(BLOCK, pixels))])
        runs = [run.shuffle(range(pixels)) for run in block[:channels]]
        for i, run in enumerate(runs):
            place = planes + (channel * plane + pixel) + i * plane
            place.store(run)
            (
                place + (2 * BLOCK * plane + pixels - 1)
            ).prefetch_for_write()  # too many streams for the processor to follow
        return runs
