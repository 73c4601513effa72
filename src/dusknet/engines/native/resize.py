"""Sets up the resize kernel for a picture: its variant, its plan and its tables."""

import functools

import numpy as np

from dusknet.engines.native.kernels.image.resize import FixedPointResize, Resize
from dusknet.engines.native.schedule.memory import Regions
from dusknet.engines.native.schedule.plan import Plan, Step
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.vision.fit import FILL, Fit
from dusknet.vision.pictures import Pixels, packed

_MOST_BYTES = 2**31


def plan_for(kernel: Resize) -> Plan:
    regions = Regions()
    arguments = [regions.external() for _ in range(4)]
    return Plan([Step(kernel, arguments)], regions, arguments)


def prepare(pixels: Pixels, fit: Fit, gain: float = 1 / 255) -> tuple[Resize, list[Array]]:
    """The kernel for a picture, and its first arguments: the pixels, and the tables for columns and rows."""
    if not _is_readable(pixels):
        pixels = readable(pixels)
    (down, across, next_channel), (width, height) = pixels.strides, fit.canvas
    turned, reverse = abs(down) < abs(across), next_channel < 0
    kind = Resize if fit.opencv_zoom is None else FixedPointResize
    kernel = kind(pixels.shape[2], height, width, FILL, down if turned else across, turned, reverse, gain)
    return kernel, [pixels[..., ::-1] if reverse else pixels, _table(fit, 0, across), _table(fit, 1, down)]


def _is_readable(pixels: Pixels) -> bool:
    """Whether the resize kernel can read a view in place: cropped, turned, flipped, BGR, or with a spare channel."""
    (height, width, channels), (down, across, next_channel) = pixels.shape, map(abs, pixels.strides)
    close = (channels == 1 or next_channel == 1) and min(down, across) - channels in (0, 1)
    return close and min(height, width) > 1 and max(height * down, width * across) < _MOST_BYTES


def readable(pixels: Pixels) -> Pixels:
    """The pixels as any image kernel can take them: contiguous, and at least 2x2, which every sample reads."""
    if pixels.size >= _MOST_BYTES:
        raise DusknetError(f"a picture of {pixels.shape[1]}x{pixels.shape[0]} is too large; cut it into parts")
    if min(pixels.shape[:2]) == 1:
        pixels = np.pad(pixels, [(0, int(side == 1)) for side in pixels.shape[:2]] + [(0, 0)], "edge")
    return packed(pixels)


@functools.lru_cache(maxsize=64)
def _table(fit: Fit, axis: int, pitch: int) -> Array:
    """The sampling table of one axis, as `Resize` describes it."""
    coordinates = fit.samples(axis)
    first = coordinates.astype(np.int32).clip(0, max(0, fit.picture[axis] - 2))
    weights = (coordinates - first).astype(np.float32)
    if fit.opencv_zoom is not None:
        weights = (weights * 2048).round() / 2048
    return np.concatenate([first * pitch, weights.view(np.int32), [pitch]], dtype=np.int32)
