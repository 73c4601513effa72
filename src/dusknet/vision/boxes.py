"""Boxes and their overlap. A box is a row of centre x, centre y, width and height."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dusknet.graph.ops import Array


def corners(boxes: Array) -> Array:
    """Each box as left, top, right and bottom."""
    half = boxes[..., 2:] / 2
    return np.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], -1)


def corner_and_size(xyxy: Array) -> Array:
    """Boxes given by their corners as left, top, width and height, as COCO has them."""
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


class Arithmetic(NamedTuple):
    """The functions that the overlap formula calls, so that NumPy arrays and a kernel's vectors can share it."""

    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    ratio: Callable[[Any, Any], Any]
    """Division that gives 0 where the divisor is 0."""
    power: Callable[[Any, float], Any]


def overlap_by(arithmetic: Arithmetic, a: Sequence[Any], b: Sequence[Any], exponent: float | None) -> Any:
    """The IoU, less the distance-IoU penalty to the power `exponent`, if any. Each box is x, y, width and height."""
    minimum, maximum, ratio, power = arithmetic
    (x, y, w, h), (other_x, other_y, other_w, other_h) = a, b
    across = minimum(x + w / 2, other_x + other_w / 2) - maximum(x - w / 2, other_x - other_w / 2)
    down = minimum(y + h / 2, other_y + other_h / 2) - maximum(y - h / 2, other_y - other_h / 2)
    shared = maximum(across, 0) * maximum(down, 0)
    iou = ratio(shared, w * h + other_w * other_h - shared)
    if exponent is None:
        return iou
    rightwards, downwards, width, height = x - other_x, y - other_y, w + other_w - across, h + other_h - down
    distance, diagonal = rightwards * rightwards + downwards * downwards, width * width + height * height
    return iou - power(ratio(distance, diagonal), exponent)


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole != 0)


_ARRAYS = Arithmetic(np.minimum, np.maximum, _ratio, pow)


@np.errstate(over="ignore", invalid="ignore")  # early in training, boxes can be enormous
def overlap(a: Array, b: Array, exponent: float | None = None) -> Array:
    """The matrix of overlaps, as `overlap_by` defines them, of each box in `a` with each box in `b`."""
    return np.asarray(overlap_by(_ARRAYS, list(a.T[..., None]), list(np.ascontiguousarray(b.T)), exponent))
