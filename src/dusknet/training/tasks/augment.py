"""The augmentations that detectors and classifiers share.

A whole batch is planned at once, in arrays. Python's work for each picture would keep a GPU waiting.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageFilter

from dusknet.graph.ops import Array, Shape
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Pixels, to_pillow

Random = np.random.Generator
Setting = Callable[[str], Any]


class BatchPlan(NamedTuple):
    """How to draw a batch. Each canvas shows views of a few pictures, in order; arrays are (canvases, views, ...)."""

    paths: Sequence[Sequence[Path]]
    places: Array
    """Each view's left, top, right and bottom on its canvas."""
    matrices: Array
    """Each view's affine map from the canvas to its picture."""
    colourings: Array
    truth: Array
    """Each canvas's boxes, or its class probabilities."""
    blended: bool = False
    """Whether a canvas is the mean of its two views (Zhang et al., "mixup")."""
    retouch: Callable[[int, Pixels], Pixels] | None = None
    """Adds blur or noise to a drawn canvas, given its index in the batch and its pixels."""


def scaling(random: Random, most: float, shape: Shape = ()) -> Array:
    """Random factors of at most `most`, as likely to scale up as down."""
    factor = random.uniform(min(1, most), max(1, most), shape)
    return np.where(random.random(shape) < 0.5, factor, 1 / factor)


def within(random: Random, most: float, shape: Shape) -> Array:
    """Uniform random numbers from -most to most."""
    return random.uniform(-abs(most), abs(most), shape)


def colourings(random: Random, setting: Setting, shape: Shape) -> Array:
    """Random hue shifts, and saturation and exposure factors."""
    factors = (scaling(random, setting(key), shape) for key in ("saturation", "exposure"))
    return np.stack([within(random, setting("hue"), shape), *factors], -1)


def whole(size: Size, canvases: int, views: int) -> Array:
    """The places of views that each fill their canvas."""
    return np.tile([0, 0, *size], (canvases, views, 1))


def quadrants(random: Random, size: Size, canvases: int) -> Array:
    """The places of a mosaic's four pieces (Bochkovskiy et al., "YOLOv4")."""
    x, y = (np.rint(side * random.uniform(0.2, 0.8, (canvases, 1))).clip(1, side - 1) for side in size)
    places = whole(size, canvases, 4)
    places[:, [0, 2], 2], places[:, [1, 3], 0] = x, x
    places[:, [0, 1], 3], places[:, [2, 3], 1] = y, y
    return places


def blurred(pixels: Pixels, window: int, sharp: Sequence[tuple[int, int, int, int]] = ()) -> Pixels:
    """Blurs all but the `sharp` rectangles, with the Gaussian that OpenCV takes for that window."""
    image = to_pillow(pixels)
    result = image.filter(ImageFilter.GaussianBlur(0.3 * (window // 2 - 1) + 0.8))
    for rectangle in sharp:
        result.paste(image.crop(rectangle), rectangle)
    return np.atleast_3d(np.asarray(result))


def with_noise(pixels: Pixels, random: Random, setting: Setting) -> Pixels:
    """Adds Gaussian noise to half of the pictures, if the cfg has gaussian_noise."""
    if not setting("gaussian_noise") or random.random() < 0.5:
        return pixels
    noise = random.normal(0, min(abs(setting("gaussian_noise")), 127), pixels.shape)
    return np.asarray((pixels + noise).clip(0, 255), np.uint8)
