"""Bilinear sampling of 8-bit pixels into a network's input planes."""

from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.codegen import F32, I32, U8, Int, Ptr, Vec, loop, select
from dusknet.engines.native.codegen.dsl import target
from dusknet.engines.native.codegen.vector_math import lerp, truncate
from dusknet.engines.native.kernels import Arguments, Bounds, Kernel, divide, grid
from dusknet.engines.native.kernels.image.pixel_gather import bytes_at


class Corners(NamedTuple):
    top_left: Vec
    top_right: Vec
    bottom_left: Vec
    bottom_right: Vec


@dataclass(frozen=True)
class Resize(Kernel):
    """Resizes pictures of any size to one size, since the sampling positions of each axis come as a table.

    A table has an int32 byte offset for each output position, then the next pixel's float32 weight for each
    (negative outside the picture), then the bytes from one pixel to the next. Bounds count rows.
    """

    channels: int
    height: int
    width: int
    fill: float
    step: int
    """Bytes from a pixel to the next in its row, or in its column if `turned`. The two pixels load together."""
    turned: bool = False
    reverse: bool = False
    """Whether the channels are stored last to first, as BGR is."""
    gain: float = 1 / 255

    @property
    def elements(self) -> int:
        return self.channels * self.height * self.width

    def tasks(self, count: int) -> list[Bounds]:
        return grid(divide(self.height, count))

    def emit(self, arguments: Arguments) -> None:
        pixels, columns, rows, planes = map(arguments.operand, (U8, I32, I32, F32))
        run = min(target().lanes, self.width)
        pitch = columns[2 * self.width] if self.turned else rows[2 * self.height]
        for y in loop(arguments.first, arguments.last):
            row, downwards = rows[y], (rows.view(F32) + (y + self.height)).broadcast(run)
            for position in loop(0, self.width, run):
                x = position.minimum(self.width - run)
                offsets = [(columns + x)[i] for i in range(run)]
                rightwards = (columns.view(F32) + (x + self.width)).load(run)
                is_outside = (downwards < 0) | (rightwards < 0)
                for channel, corners in enumerate(self._corners(pixels, offsets, row, pitch)):
                    value = self._blend(corners, rightwards, downwards) * self.gain
                    plane = self.channels - 1 - channel if self.reverse else channel
                    destination = planes + (y * self.width + x) + plane * self.height * self.width
                    destination.store(select(is_outside, value.like(self.fill), value))

    def _corners(self, pixels: Ptr, offsets: list[Int], row: Int, pitch: Int) -> list[Corners]:
        """For each channel: the four pixels around each sampling position."""
        lowest, count = min(0, self.step), abs(self.step) + self.channels
        near, far = (bytes_at(pixels, offsets, start + lowest, count) for start in (row, row + pitch))
        pairs = [(channel - lowest, channel - lowest + self.step) for channel in range(self.channels)]
        if self.turned:
            return [Corners(near[top], far[top], near[bottom], far[bottom]) for top, bottom in pairs]
        return [Corners(near[left], near[right], far[left], far[right]) for left, right in pairs]

    def _blend(self, corners: Corners, rightwards: Vec, downwards: Vec) -> Vec:
        left = lerp(corners.top_left, corners.bottom_left, downwards)
        right = lerp(corners.top_right, corners.bottom_right, downwards)
        return lerp(left, right, rightwards)


class FixedPointResize(Resize):
    """A resize that rounds as OpenCV does with 8-bit pixels. Weights come in 2048ths."""

    def _blend(self, corners: Corners, rightwards: Vec, downwards: Vec) -> Vec:
        top = truncate(lerp(corners.top_left, corners.top_right, rightwards) * 128)
        bottom = truncate(lerp(corners.bottom_left, corners.bottom_right, rightwards) * 128)
        quarters = truncate(top * ((1 - downwards) * (1 / 32))) + truncate(bottom * (downwards * (1 / 32)))
        return truncate(quarters * 0.25 + 0.5)
