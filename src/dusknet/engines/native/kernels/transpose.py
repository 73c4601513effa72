"""NCHW to NHWC and back: between the caller's arrays and the engine's maps.

Both ways transpose blocks of four pixels by four channels, and raise a flag at a value that is not finite.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dusknet.engines.native.codegen import Int, Ptr, Var, Vec, concat, loop, per_line, spans, when
from dusknet.engines.native.codegen.dsl import target
from dusknet.engines.native.kernels import Access, Arguments, Bounds, Kernel, Layout, divide, grid

BLOCK = 4


def transposed(vectors: list[Vec]) -> list[Vec]:
    """Transposes each 4x4 block of four vectors. Missing vectors and lanes are filled with copies."""
    lanes = max(BLOCK, vectors[0].lanes)
    filled = [min(lane, vectors[0].lanes - 1) for lane in range(lanes)]
    a, b, c, d = (vectors[min(i, len(vectors) - 1)].shuffle(filled) for i in range(BLOCK))

    def mixed(left: Vec, right: Vec, pattern: list[int]) -> Vec:
        """Shuffles each block by a pattern, in which 0 to 3 are lanes of `left` and 4 to 7 lanes of `right`."""
        starts = range(0, lanes, BLOCK)
        return left.shuffle([start + i % BLOCK + i // BLOCK * lanes for start in starts for i in pattern], right)

    pairs = [(mixed(a, b, zipped), mixed(c, d, zipped)) for zipped in ([0, 4, 1, 5], [2, 6, 3, 7])]
    return [mixed(ab, cd, halves) for ab, cd in pairs for halves in ([0, 1, 4, 5], [2, 3, 6, 7])]


class _FiniteCheck:
    """Notices a NaN or an infinity among the vectors that it is shown."""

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
class _Transpose(Kernel):
    layout: Layout

    @property
    def elements(self) -> int:
        return self.layout.pixels * self.layout.padded

    def tasks(self, count: int) -> list[Bounds]:
        return [self.band(*rows) for rows in divide(self.layout.total_rows, count)]


@dataclass(frozen=True)
class NchwToNhwc(_Transpose):
    """Imports an input, with the zero padding that a first convolution needs. Bounds count the map's rows."""

    label = "to NHWC"

    top: int
    left: int
    height: int
    width: int

    def accesses(self) -> Sequence[Access | None]:
        return [None, None, Access(self.layout, writes=True)]

    def band(self, top: int, bottom: int) -> Bounds:
        return (top, bottom, 0, 0)

    def emit(self, arguments: Arguments) -> None:
        planes, flag, destination = arguments.operands(3)
        layout, pixels = self.layout, min(BLOCK, self.width)
        channels, check = min(BLOCK, layout.channels), _FiniteCheck(pixels)
        for row in loop(arguments.first, arguments.last):
            start, (sample, y) = destination + row * (layout.width * layout.stride), layout.locate(row)
            y -= self.top
            self._clear(start, 0, self.left)
            self._clear(start, self.left + self.width, layout.width)
            with when(~y.within(self.height)):
                self._clear(start, self.left, self.left + self.width)
            with when(y.within(self.height)):
                # The last block of each axis overlaps the one before.
                for c in loop(0, layout.channels, BLOCK):
                    channel = c.minimum(layout.channels - channels)
                    for column in loop(0, self.width, pixels):
                        x = column.minimum(self.width - pixels)
                        first = planes + (((channel + sample * layout.channels) * self.height + y) * self.width + x)
                        runs = [(first + i * self.height * self.width).load(pixels) for i in range(channels)]
                        check.see(runs)
                        block = start + ((x + self.left) * layout.stride + channel)
                        block.store_many(transposed(runs)[:pixels], layout.stride)
        check.report(flag)

    def _clear(self, row: Ptr, start: int, stop: int) -> None:
        for x in loop(start, stop):
            for channel in loop(0, self.layout.padded, self.layout.lanes):
                (row + (x * self.layout.stride + channel)).store(Vec.full(0, self.layout.lanes))


class NhwcToNchw(_Transpose):
    """Exports an output. Bounds count pixels and channels."""

    label = "to NCHW"

    _RUN = 64
    """Pixels that stay in L1 while their channels are written."""

    @property
    def _pixels(self) -> int:
        """Pixels to transpose at once: as many blocks as both a vector and a row of the map hold."""
        width = self.layout.width
        return width if width < BLOCK else min(target().lanes, 1 << width.bit_length() - 1)

    def accesses(self) -> Sequence[Access | None]:
        return [Access(self.layout), None, Access(self.layout, writes=True)]

    def band(self, top: int, bottom: int) -> Bounds:
        return (top * self.layout.width, bottom * self.layout.width, 0, self.layout.channels)

    def tasks(self, count: int) -> list[Bounds]:
        pixels = [bounds[:2] for bounds in super().tasks(count)]
        return grid(pixels, divide(self.layout.channels, count // len(pixels), per_line()))

    def emit(self, arguments: Arguments) -> None:
        source, flag, planes = arguments.operands(3)
        layout, plane = self.layout, self.layout.height * self.layout.width
        check = _FiniteCheck(self._pixels)
        for sample in loop(arguments.first // plane, (arguments.last - 1) // plane + 1):
            first, last = ((bound - sample * plane).clamp(plane + 1) for bound in (arguments.first, arguments.last))
            maps = source + layout.offset(sample, 0, 0), planes + sample * (layout.channels * plane)
            for run in spans(first, last, self._RUN):
                for channel in loop(arguments.first_channel, arguments.last_channel, BLOCK):
                    for pixel in loop(*run, self._pixels):
                        check.see(self._block(*maps, pixel, last, channel))
        check.report(flag)

    def _block(self, source: Ptr, planes: Ptr, pixel: Int, last: Int, channel: Int) -> list[Vec]:
        """Transposes some pixels by four channels. The last block of each axis overlaps the one before."""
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
            # There are too many streams for the hardware prefetcher.
            (place + (2 * BLOCK * plane + pixels - 1)).prefetch_for_write()
        return runs
