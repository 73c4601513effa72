"""Bilinear sampling of 8-bit pixels into a network's input planes."""

from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.codegen.control_flow import loop
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec, select, target
from dusknet.engines.native.codegen.vector_math import truncate
from dusknet.engines.native.kernels.base import Arguments, Bounds, Kernel, divide, grid, task_count
from dusknet.engines.native.kernels.image.pixel_gather import bytes_at


class Corners(NamedTuple):
    top_left: Vec
    top_right: Vec
    bottom_left: Vec
    bottom_right: Vec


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
    step: int
    """Bytes from a pixel to the next in its row, or in its column if `turned`. So few that the two load as one."""
    turned: bool = False
    reverse: bool = False
    gain: float = 1 / 255

    def parts(self, threads: int) -> list[Bounds]:
        return grid(divide(self.height, task_count(4 * self.height * self.width, threads)), [(0, 0)])

    def emit(self, call: Arguments) -> None:
        pixels, columns, rows, planes = call.operands(4)
        run = min(target().lanes, self.width)
        pitch = (columns + 2 * self.width if self.turned else rows + 2 * self.height).load_int()
        for y in loop(call.first, call.last):
            line, downwards = (rows + y).load_int(), (rows + (y + self.height)).broadcast(run)
            for position in loop(0, self.width, run):
                x = position.minimum(self.width - run)
                offsets = [(columns + x + i).load_int() for i in range(run)]
                rightwards = (columns + (x + self.width)).load(run)
                is_outside = (downwards < 0) | (rightwards < 0)
                for channel, corners in enumerate(self._corners(pixels, offsets, line, pitch)):
                    value = self._blend(corners, rightwards, downwards) * self.gain
                    plane = self.channels - 1 - channel if self.reverse else channel
                    destination = planes + (y * self.width + x) + plane * self.height * self.width
                    destination.store(select(is_outside, value.like(self.fill), value))

    def _corners(self, pixels: Ptr, offsets: list[Int], line: Int, pitch: Int) -> list[Corners]:
        """For each channel."""
        lowest, count = min(0, self.step), abs(self.step) + self.channels
        near, far = (bytes_at(pixels, offsets, start + lowest, count) for start in (line, line + pitch))
        pairs = [(channel - lowest, channel - lowest + self.step) for channel in range(self.channels)]
        if self.turned:
            return [Corners(near[top], far[top], near[bottom], far[bottom]) for top, bottom in pairs]
        return [Corners(near[left], near[right], far[left], far[right]) for left, right in pairs]

    def _blend(self, corners: Corners, rightwards: Vec, downwards: Vec) -> Vec:
        left = _between(corners.top_left, corners.bottom_left, downwards)
        right = _between(corners.top_right, corners.bottom_right, downwards)
        return _between(left, right, rightwards)


class FixedPointResize(Resize):
    """Rounds as OpenCV does with 8-bit pixels. Weights come in 2048ths."""

    def _blend(self, corners: Corners, rightwards: Vec, downwards: Vec) -> Vec:
        top = truncate(_between(corners.top_left, corners.top_right, rightwards) * 128)
        bottom = truncate(_between(corners.bottom_left, corners.bottom_right, rightwards) * 128)
        quarters = truncate(top * ((1 - downwards) * (1 / 32))) + truncate(bottom * (downwards * (1 / 32)))
        return truncate(quarters * 0.25 + 0.5)


def _between(first: Vec, second: Vec, share: Vec) -> Vec:
    return (second - first) * share + first
