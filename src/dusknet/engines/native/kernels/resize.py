"""Bilinear sampling of 8-bit pixels into a network's input planes."""

from dataclasses import dataclass

from dusknet.engines.native.dsl import Int, Ptr, Vec, loop, select
from dusknet.engines.native.kernels.base import Call, Kernel, Part, divide, grid, task_count
from dusknet.engines.native.kernels.boundary import BLOCK, transposed
from dusknet.engines.native.vector_math import truncate


@dataclass(frozen=True)
class Resize(Kernel):
    """Serves pictures of any size, for each axis comes as a table.

    A table has an int32 byte offset for each output position, then the next pixel's weight for each
    (negative outside the picture), then the bytes from one pixel to the next. Parts count rows.
    """

    channels: int
    height: int
    width: int
    fill: float
    reverse: bool
    gain: float = 1 / 255

    def parts(self, threads: int) -> list[Part]:
        return grid(divide(self.height, task_count(6 * self.height * self.width, threads)), [(0, 0)])

    def emit(self, call: Call) -> None:
        pixels, columns, rows, planes = call.operands(4)
        run, pitch = min(BLOCK, self.width), (rows + 2 * self.height).load_int()
        for y in loop(call.first, call.last):
            line, weight = (rows + y).load_int(), rows + (y + self.height)
            row_is_outside, downwards = weight.splat(run) < 0, weight.splat(2 * self.channels)
            for position in loop(0, self.width, run):
                x = position.minimum(self.width - run)
                samples = [self._column(pixels, line, pitch, downwards, columns + (x + i)) for i in range(run)]
                is_outside = row_is_outside | ((columns + (x + self.width)).load(run) < 0)
                for first in range(0, self.channels, BLOCK):
                    some = range(first, min(first + BLOCK, self.channels))
                    for channel, values in zip(some, transposed([s.pick(some) for s in samples]), strict=False):
                        plane = self.channels - 1 - channel if self.reverse else channel
                        result = select(is_outside, Vec.of(self.fill, run), values.pick(range(run)) * self.gain)
                        (planes + (y * self.width + x) + plane * self.height * self.width).store(result)

    def _column(self, pixels: Ptr, line: Int, pitch: Int, downwards: Vec, column: Ptr) -> Vec:
        """A pixel's channels. One load takes two neighbouring pixels."""
        start, rightwards = line + column.load_int(), (column + self.width).splat(self.channels)
        upper, lower = (pixels.load_bytes(offset, 2 * self.channels) for offset in (start, start + pitch))
        return self._blend(upper, lower, rightwards, downwards)

    def _blend(self, upper: Vec, lower: Vec, rightwards: Vec, downwards: Vec) -> Vec:
        left, right = self._halves((lower - upper) * downwards + upper)
        return (right - left) * rightwards + left

    def _halves(self, pair: Vec) -> tuple[Vec, Vec]:
        return pair.pick(range(self.channels)), pair.pick(range(self.channels, 2 * self.channels))


class FixedPointResize(Resize):
    """Rounds as OpenCV does with 8-bit pixels. Weights come in 2048ths."""

    def _blend(self, upper: Vec, lower: Vec, rightwards: Vec, downwards: Vec) -> Vec:
        (top_left, top_right), (bottom_left, bottom_right) = self._halves(upper), self._halves(lower)
        down, _ = self._halves(downwards)
        top = truncate(((top_right - top_left) * rightwards + top_left) * 128)
        bottom = truncate(((bottom_right - bottom_left) * rightwards + bottom_left) * 128)
        quarters = truncate(top * ((1 - down) * (1 / 32))) + truncate(bottom * (down * (1 / 32)))
        return truncate(quarters * 0.25 + 0.5)
