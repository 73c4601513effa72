"""The changes that every kind of training picture goes through."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageStat

from dusknet.graph.ops import Array
from dusknet.vision.fit import Size
from dusknet.vision.pictures import read_picture, to_pillow, with_channels

Random = np.random.Generator
Setting = Callable[[str], Any]

_CACHE_BYTES = 2 << 30


class Source(NamedTuple):
    image: Image.Image
    mean: tuple[int, ...]

    def render(self, size: Size, matrix: Array) -> Image.Image:
        """`matrix` takes a place on the canvas to one in the picture. Like inference, it does not antialias."""
        transform, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
        return self.image.transform(size, transform, matrix[:2].ravel().tolist(), bilinear, fillcolor=self.mean)


class Library:
    """Decoded pictures, kept for as long as there is room."""

    def __init__(self, channels: int, exif: bool) -> None:
        self._channels, self._exif = channels, exif
        self._kept: dict[Path, Source] = {}
        self._room, self._lock = _CACHE_BYTES, threading.Lock()

    def __getitem__(self, path: Path) -> Source:
        if (source := self._kept.get(path)) is None:
            pixels = read_picture(path, alpha=self._channels == 4, exif=self._exif)
            image = to_pillow(with_channels(pixels, self._channels))
            source = Source(
                image, tuple(map(round, ImageStat.Stat(image.resize((32, 32), Image.Resampling.NEAREST)).mean))
            )
            with self._lock:
                if (cost := 4 * image.width * image.height) <= self._room:
                    self._kept[path], self._room = source, self._room - cost
        return source


def scaling(random: Random, most: float) -> float:
    """Up or down by at most that factor, with equal chances."""
    factor = random.uniform(min(1, most), max(1, most))
    return float(factor if random.random() < 0.5 else 1 / factor)


def recolour(image: Image.Image, random: Random, setting: Setting) -> Image.Image:
    hue = random.uniform(-abs(setting("hue")), abs(setting("hue")))
    saturation, exposure = scaling(random, setting("saturation")), scaling(random, setting("exposure"))
    if (hue, saturation, exposure) == (0, 1, 1):
        return image
    levels = np.arange(256)
    tables = np.array([(levels + round(255 * hue)) % 255, levels * saturation, levels * exposure]).clip(0, 255).round()
    if image.mode == "L":
        return image.point(tables[2].tolist())
    changed = image.convert("RGB").convert("HSV").point(tables.ravel().tolist()).convert("RGB")
    if image.mode == "RGBA":
        changed.putalpha(image.getchannel("A"))
    return changed


def blurred(image: Image.Image, window: int, sharp: Sequence[tuple[int, int, int, int]] = ()) -> Image.Image:
    """A Gaussian as wide as OpenCV takes for that window, outside the `sharp` rectangles."""
    result = image.filter(ImageFilter.GaussianBlur(0.3 * (window // 2 - 1) + 0.8))
    for rectangle in sharp:
        result.paste(image.crop(rectangle), rectangle)
    return result


def with_noise(image: Image.Image, random: Random, setting: Setting) -> Array:
    """The pixels, as height x width x channels. Under gaussian_noise, half of the pictures get some."""
    pixels = np.atleast_3d(np.asarray(image))
    if not setting("gaussian_noise") or random.random() < 0.5:
        return pixels
    noise = random.normal(0, min(abs(setting("gaussian_noise")), 127), pixels.shape)
    return np.asarray((pixels + noise).clip(0, 255), np.uint8)


def quadrants(random: Random, size: Size) -> list[tuple[int, int, int, int]]:
    """Left, top, right and bottom of a mosaic's four pieces (Bochkovskiy et al., "YOLOv4")."""
    x, y = (min(max(1, round(side * random.uniform(0.2, 0.8))), side - 1) for side in size)
    return [(0, 0, x, y), (x, 0, size[0], y), (0, y, x, size[1]), (x, y, *size)]
