"""Training pictures from decoded ones."""

import functools
from collections.abc import Sequence

import numpy as np

from dusknet.engines.native.compiler import function_of
from dusknet.engines.native.kernels.base import round_up
from dusknet.engines.native.kernels.boundary import BLOCK
from dusknet.engines.native.kernels.warp import Colouring, Warp
from dusknet.engines.native.resizer import readable
from dusknet.graph.ops import Array
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Pixels

_kernel = functools.cache(lambda channels: function_of(Warp(channels)))


def warp(pixels: Pixels, size: Size, matrix: Array, colouring: Colouring, fill: Sequence[float]) -> Pixels:
    """`matrix` takes a place on the canvas to one in the picture. Like inference, it does not antialias."""
    (height, width, channels), pixels = pixels.shape, readable(pixels)
    canvas = np.empty((size[1], round_up(size[0], BLOCK), channels), np.uint8)
    numbers = np.array([*matrix[:2].ravel(), *colouring, *fill], np.float32)
    addresses = np.array([array.ctypes.data for array in (pixels, canvas, numbers)], np.uint64)
    sizes = np.array([width, height, pixels.strides[0], *canvas.shape[:2]], np.int64)
    _kernel(channels)(addresses.ctypes.data, sizes.ctypes.data)
    return canvas[:, : size[0]]
