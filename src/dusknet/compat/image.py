"""darknet.py's IMAGE structure."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from dusknet.engines.native.engine import NativeEngine
from dusknet.graph.ops import Array
from dusknet.utils.cores import default_threads
from dusknet.vision.fit import Fit
from dusknet.vision.pictures import Pixels


@functools.cache
def resizer() -> Callable[..., Array]:
    """The shared resizer for images and blobs, which belong to no model."""
    return NativeEngine({}, default_threads()).resize


class IMAGE:
    """A picture as CHW floats from 0 to 1. It stays as 8-bit pixels, which resize faster, until `data` is read."""

    def __init__(self, w: int = 0, h: int = 0, c: int = 0, data: Any = None) -> None:
        self.w, self.h, self.c = w, h, c
        self._pixels: Pixels | None = None
        self._data = data

    @classmethod
    def from_pixels(cls, pixels: Pixels) -> "IMAGE":
        image = cls(pixels.shape[1], pixels.shape[0], pixels.shape[2])
        image.fill(pixels)
        return image

    @property
    def is_floats(self) -> bool:
        return self._data is not None or self._pixels is None

    @property
    def data(self) -> Any:
        if self._data is None:
            planes = np.zeros((self.c, self.h, self.w), np.float32)
            if self._pixels is not None:
                planes[...] = self._pixels.transpose(2, 0, 1) / np.float32(255)
            self._data = planes.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        self._data = data

    def planes(self) -> Array:
        """A CHW view of `data`."""
        return np.ctypeslib.as_array(ctypes.cast(self.data, ctypes.POINTER(ctypes.c_float)), (self.c, self.h, self.w))

    def pixels(self) -> Pixels:
        """The picture as 8-bit HWC pixels."""
        if self._pixels is not None and not self.is_floats:
            return self._pixels
        return np.asarray((self.planes() * 255).round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0))

    def fill(self, pixels: Pixels) -> None:
        """Sets the picture. A `data` pointer that a script holds stays valid."""
        if self._data is None:
            self._pixels = pixels
        else:
            self.planes()[...] = pixels.transpose(2, 0, 1) / np.float32(255)

    def resized(self, fit: Fit) -> "IMAGE":
        return IMAGE(*fit.canvas, self.c, resizer()(self.pixels(), fit).ctypes.data_as(ctypes.POINTER(ctypes.c_float)))
