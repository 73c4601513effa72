"""A training picture's geometry and colour, in one pass from 8-bit pixels to 8-bit pixels."""

from dataclasses import dataclass
from enum import IntEnum

from dusknet.engines.native.codegen import F32, U8, Int, Ptr, Vec, concat, loop, select, stack, when
from dusknet.engines.native.codegen.dsl import Words, broadcast
from dusknet.engines.native.codegen.vector_math import floor, lerp, truncate
from dusknet.engines.native.kernels.image.pixel_gather import bytes_at, offsets_of

_RUN = 16
"""Pixels to draw at a time. Their work is one long dependency chain, so several vectors of them hide its latency."""


class Field(IntEnum):
    """The 64-bit words of the record that describes one view to draw."""

    PICTURE = 0
    WIDTH = 1
    HEIGHT = 2
    PITCH = 3  # bytes from one of the picture's rows to the next
    CANVAS = 4
    CANVAS_WIDTH = 5
    PLACE = 6  # left, top, right, bottom
    NUMBERS = 10  # floats: an affine matrix; hue, saturation and exposure; the colour outside the picture
    SIZE = 11


@dataclass(frozen=True)
class Warp:
    """Draws affine views of pictures onto canvases of any size. It runs on the calling thread."""

    channels: int

    def generate(self, views: Words, count: Words) -> None:
        for index in loop(count[0]):
            self._draw(views + index * Field.SIZE)

    def _draw(self, view: Words) -> None:
        picture, pitch = view.pointer(Field.PICTURE, U8), view[Field.PITCH]
        canvas, canvas_width = view.pointer(Field.CANVAS, U8), view[Field.CANVAS_WIDTH]
        left, top, right, bottom = (view[Field.PLACE + i] for i in range(4))
        given = [(view.pointer(Field.NUMBERS, F32) + i).broadcast(_RUN) for i in range(9 + self.channels)]
        matrix, colouring, fill = (given[:3], given[3:6]), given[6:9], given[9:]
        width, height = (broadcast(view[side], _RUN) for side in (Field.WIDTH, Field.HEIGHT))
        for y in loop(top, bottom):
            for x in loop(left, right, _RUN):
                across, down = broadcast(x, _RUN) + Vec.iota(_RUN) + 0.5, broadcast(y, _RUN) + 0.5
                u, v = (across * a + down * b + c for a, b, c in matrix)
                outside = (u < 0) | (u > width) | (v < 0) | (v > height)
                samples = self._sample(picture, pitch, *_split(u, width), *_split(v, height))
                planes = [select(outside, *pair) for pair in zip(fill, samples, strict=True)]
                self._store(_recoloured(planes, *colouring), canvas, y * canvas_width + x, right - x)

    def _sample(self, picture: Ptr, pitch: Int, column: Vec, rightwards: Vec, row: Vec, downwards: Vec) -> list[Vec]:
        offsets = offsets_of(row, column, pitch, self.channels)
        upper, lower = (bytes_at(picture, offsets, start, 2 * self.channels) for start in (0, pitch))
        pair = [lerp(above, below, downwards) for above, below in zip(upper, lower, strict=True)]
        return [lerp(left, right, rightwards) for left, right in zip(pair, pair[self.channels :], strict=False)]

    def _store(self, planes: list[Vec], canvas: Ptr, first: Int, room: Int) -> None:
        """Stores a run of pixels from the `first` on, or as many as there is room for."""
        channels, spare = self.channels, stack(4 * _RUN, U8)
        rounded = (concat([*planes, *planes[:1] * (4 - channels)]) + 0.5).cast(U8)
        pixels = rounded.shuffle([channel * _RUN + pixel for pixel in range(_RUN) for channel in range(channels)])
        with when(room >= _RUN):
            (canvas + first * channels).store(pixels)
        with when(room < _RUN):
            spare.store(pixels)
            for byte in loop(room * channels):
                (canvas + (first * channels + byte)).store((spare + byte).load(1))


def _split(coordinate: Vec, length: Vec) -> tuple[Vec, Vec]:
    """The first of the two pixels to blend, and the second one's weight."""
    position = (coordinate - 0.5).minimum(length - 1).maximum(0)
    first = truncate(position).minimum(length - 2).maximum(0)
    return first, position - first


def _recoloured(planes: list[Vec], hue: Vec, saturation: Vec, exposure: Vec) -> list[Vec]:
    """Shifts the hue and scales the saturation and the value, by way of HSV. Alpha stays as it is."""
    if len(planes) < 3:
        return [(planes[0] * exposure).minimum(255), *planes[1:]]
    red, green, blue, *alpha = planes
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    per_chroma = 1 / chroma.maximum(1e-6)
    not_red = select(value.equals(green), (blue - red) * per_chroma + 2, (red - green) * per_chroma + 4)
    sextant = select(value.equals(red), (green - blue) * per_chroma, not_red) + hue * 6
    new_value = (value * exposure).minimum(255)
    new_chroma = (chroma * saturation / value.maximum(1e-6)).minimum(1) * new_value

    def channel(phase: int) -> Vec:
        turn = sextant + phase
        turn -= floor(turn * (1 / 6)) * 6
        return new_value - new_chroma * turn.minimum(4 - turn).maximum(0).minimum(1)

    return [channel(5), channel(3), channel(1), *alpha]
