"""Calls the warp kernel, which draws augmented training pictures from decoded ones."""

import ctypes
from collections.abc import Sequence

import numpy as np

from dusknet.engines.native.codegen.jit import function_of
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.kernels.image.warp import Warp
from dusknet.engines.native.resize import readable
from dusknet.graph.ops import Array
from dusknet.vision.pictures import Pixels


class Source:
    """A decoded picture, ready for the warp kernel. Samples outside it get its mean colour."""

    def __init__(self, pixels: Pixels) -> None:
        height, width, _ = pixels.shape
        self.pixels = readable(pixels)
        self.words = (self.pixels.ctypes.data, width, height, self.pixels.strides[0])
        self.fill: list[float] = pixels[:: 1 + height // 32, :: 1 + width // 32].mean((0, 1)).tolist()


def warp(sources: Sequence[Source], places: Array, matrices: Array, colourings: Array, canvases: Pixels) -> None:
    """Draws a view of each source, in order, equally many on each canvas. Like inference, it does not antialias.

    A place is left, top, right and bottom. A matrix takes a point of the canvas to one of the picture.
    A colouring is a turn of the hue, from -1 to 1, and factors for saturation and exposure.
    """
    (count, _, _, channels), views = canvases.shape, np.arange(len(sources))
    assert canvases.flags.c_contiguous and len(sources) % count == 0
    numbers = np.column_stack([matrices.reshape(-1, 6), colourings.reshape(-1, 3), [source.fill for source in sources]])
    numbers = np.ascontiguousarray(numbers, np.float32)
    columns = [
        [source.words for source in sources],
        canvases.ctypes.data + views * count // len(views) * canvases.strides[0],
        np.full(len(views), canvases.shape[2]),
        places.reshape(-1, 4),
        numbers.ctypes.data + views * numbers.strides[0],
    ]
    table = np.ascontiguousarray(np.column_stack(columns), np.int64)
    function_of(Warp(channels), host())(table.ctypes.data, ctypes.byref(ctypes.c_int64(len(table))))
