"""The changes that every kind of training picture goes through."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageFilter

from dusknet.engines.native.kernels.warp import Colouring
from dusknet.engines.native.warper import warp
from dusknet.graph.ops import Array
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Pixels, read_picture, to_pillow, with_channels

Random = np.random.Generator
Setting = Callable[[str], Any]

_CACHE_BYTES = 2 << 30


class Source(NamedTuple):
    pixels: Pixels
    mean: list[float]

    @property
    def size(self) -> Size:
        return self.pixels.shape[1], self.pixels.shape[0]

    def render(self, size: Size, matrix: Array, random: Random, setting: Setting) -> Pixels:
        """Recoloured at random. `matrix` takes a place on the canvas to one in the picture."""
        hue = random.uniform(-abs(setting("hue")), abs(setting("hue")))
        colouring = Colouring(hue, scaling(random, setting("saturation")), scaling(random, setting("exposure")))
        return warp(self.pixels, size, matrix, colouring, self.mean)


class Library:
    """Decoded pictures, kept for as long as there is room."""

    def __init__(self, channels: int, exif: bool) -> None:
        self._channels, self._exif = channels, exif
        self._kept: dict[Path, Source] = {}
        self._room, self._lock = _CACHE_BYTES, threading.Lock()

    def __getitem__(self, path: Path) -> Source:
        if (source := self._kept.get(path)) is None:
            pixels = read_picture(path, alpha=self._channels == 4, exif=self._exif)
            pixels = np.ascontiguousarray(with_channels(pixels, self._channels))
            sparse = pixels[:: 1 + len(pixels) // 32, :: 1 + pixels.shape[1] // 32]
            source = Source(pixels, sparse.mean((0, 1)).tolist())
            with self._lock:
                if (cost := pixels.nbytes) <= self._room:
                    self._kept[path], self._room = source, self._room - cost
        return source


def scaling(random: Random, most: float) -> float:
    """Up or down by at most that factor, with equal chances."""
    factor = random.uniform(min(1, most), max(1, most))
    return float(factor if random.random() < 0.5 else 1 / factor)


def blurred(pixels: Pixels, window: int, sharp: Sequence[tuple[int, int, int, int]] = ()) -> Pixels:
    """A Gaussian as wide as OpenCV takes for that window, outside the `sharp` rectangles."""
    image = to_pillow(pixels)
    result = image.filter(ImageFilter.GaussianBlur(0.3 * (window // 2 - 1) + 0.8))
    for rectangle in sharp:
        result.paste(image.crop(rectangle), rectangle)
    return np.atleast_3d(np.asarray(result))


def with_noise(pixels: Pixels, random: Random, setting: Setting) -> Pixels:
    """Under gaussian_noise, half of the pictures get some."""
    if not setting("gaussian_noise") or random.random() < 0.5:
        return pixels
    noise = random.normal(0, min(abs(setting("gaussian_noise")), 127), pixels.shape)
    return np.asarray((pixels + noise).clip(0, 255), np.uint8)


def quadrants(random: Random, size: Size) -> list[tuple[int, int, int, int]]:
    """Left, top, right and bottom of a mosaic's four pieces (Bochkovskiy et al., "YOLOv4")."""
    x, y = (min(max(1, round(side * random.uniform(0.2, 0.8))), side - 1) for side in size)
    return [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)]
