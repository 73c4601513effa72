"""A training picture's geometry and colour, in one pass from 8-bit pixels to 8-bit pixels."""

from dataclasses import dataclass
from typing import NamedTuple

from dusknet.engines.native.dsl import Index, Ptr, Vec, Words, as_floats, gathered, loop, select
from dusknet.engines.native.kernels.boundary import BLOCK, transposed
from dusknet.engines.native.kernels.resize import Sampler
from dusknet.engines.native.vector_math import floor, truncate


class Colouring(NamedTuple):
    hue: float = 0
    """A share of the full turn, from -1 to 1."""
    saturation: float = 1
    exposure: float = 1


@dataclass(frozen=True)
class Warp(Sampler):
    """Serves any sizes. It runs on the calling thread, since pictures are made side by side.

    The first words are the addresses of the picture, the canvas and some floats: an affine matrix from canvas
    to picture, a Colouring, and the colour outside the picture. The second are the picture's width and height,
    its bytes from row to row, and the canvas's height and width, which is a multiple of BLOCK.
    """

    def generate(self, addresses: Words, sizes: Words) -> None:
        picture, canvas, numbers = (addresses.floats(i) for i in range(3))
        width, height, pitch, rows, columns = (sizes[i] for i in range(5))
        given = [(numbers + i).splat(BLOCK) for i in range(9 + self.channels)]
        matrix, colouring, fill = (given[:3], given[3:6]), given[6:9], given[9:]
        limits = as_floats(width, BLOCK), as_floats(height, BLOCK)
        for y in loop(rows):
            for x in loop(0, columns, BLOCK):
                across, down = as_floats(x, BLOCK) + Vec.counting(BLOCK) + 0.5, as_floats(y, BLOCK) + 0.5
                u, v = (across * a + down * b + c for a, b, c in matrix)
                outside = (u < 0) | (u > limits[0]) | (v < 0) | (v > limits[1])
                (left, rightwards), (top, downwards) = _split(u, limits[0]), _split(v, limits[1])
                samples = [
                    self.sample(
                        picture,
                        top.lane(i) * pitch + left.lane(i) * self.channels,
                        pitch,
                        rightwards.pick([i] * self.channels),
                        downwards.pick([i] * 2 * self.channels),
                    )
                    for i in range(BLOCK)
                ]
                planes = [select(outside, *pair) for pair in zip(fill, transposed(samples), strict=False)]
                self._store(_recoloured(planes, *colouring), canvas, (y * columns + x) * self.channels)

    def _store(self, planes: list[Vec], canvas: Ptr, offset: Index) -> None:
        pixels = gathered([*planes, *planes[:1] * (BLOCK - self.channels)])
        interleaved = [channel * BLOCK + pixel for pixel in range(BLOCK) for channel in range(self.channels)]
        canvas.store_bytes(offset, pixels + 0.5, interleaved)


def _split(coordinate: Vec, length: Vec) -> tuple[Vec, Vec]:
    """The first of the two pixels to blend, and the second one's weight."""
    position = (coordinate - 0.5).minimum(length - 1).maximum(0)
    first = truncate(position).minimum(length - 2).maximum(0)
    return first, position - first


def _recoloured(planes: list[Vec], hue: Vec, saturation: Vec, exposure: Vec) -> list[Vec]:
    """By way of hue, saturation and value. Alpha stays as it is."""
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
