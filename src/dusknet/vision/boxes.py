"""Overlap and non-maximum suppression. Boxes are rows of centre x, centre y, width and height."""

import numpy as np

from dusknet.graph.ops import Array

_BLOCK = 64
"""Boxes that are compared with their rivals at once."""


def corners(boxes: Array) -> Array:
    """Left, top, right and bottom."""
    half = boxes[..., 2:] / 2
    return np.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], -1)


def corner_and_size(xyxy: Array) -> Array:
    """Left, top, width and height, as COCO has boxes."""
    return np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])


@np.errstate(over="ignore", invalid="ignore")  # early in training, boxes can be enormous
def overlap(a: Array, b: Array, exponent: float | None = None) -> Array:
    """The IoU of each of `a` with each of `b`, less the distance-IoU penalty to the power `exponent`, if any."""
    (left, top, right, bottom), (x, y, w, h) = corners(a).T[..., None], a.T[..., None]
    (other_left, other_top, other_right, other_bottom), (other_x, other_y, other_w, other_h) = (
        np.ascontiguousarray(rows.T) for rows in (corners(b), b)
    )
    across = np.minimum(right, other_right) - np.maximum(left, other_left)
    down = np.minimum(bottom, other_bottom) - np.maximum(top, other_top)
    shared = np.maximum(across, 0) * np.maximum(down, 0)
    measure = _ratio(shared, w * h + other_w * other_h - shared)
    if exponent is not None:
        diagonal = (w + other_w - across) ** 2 + (h + other_h - down) ** 2
        measure -= _ratio((x - other_x) ** 2 + (y - other_y) ** 2, diagonal) ** exponent
    return measure


def _ratio(part: Array, whole: Array) -> Array:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole != 0)


def suppress(boxes: Array, scores: Array, classes: Array, limit: float, exponent: float | None = None) -> Array:
    """The indices, best first, of the boxes that no better survivor of their class overlaps by over `limit`."""
    pending = np.lexsort((-scores, classes))
    kept = [pending[:0]]
    while len(pending):
        block = pending[:_BLOCK]
        rivals = pending[: np.searchsorted(classes[pending], classes[block[-1]], "right")]
        beats = overlap(boxes[block], boxes[rivals], exponent) > limit
        beats = np.triu(beats & (classes[block, None] == classes[rivals]), 1)
        beaten = np.zeros(len(rivals), bool)
        for index in np.flatnonzero(beats.any(1)):
            if not beaten[index]:
                beaten |= beats[index]
        kept.append(block[~beaten[: len(block)]])
        pending = np.concatenate([rivals[len(block) :][~beaten[len(block) :]], pending[len(rivals) :]])
    survivors = np.concatenate(kept)
    return survivors[np.argsort(-scores[survivors], kind="stable")]


def zero_suppressed(boxes: Array, scores: Array, limit: float) -> None:
    """NMS as Darknet records it: in a table of each box's score for each class, the losers become 0."""
    row, class_id = np.nonzero(scores)
    lost = np.delete(np.arange(len(row)), suppress(boxes[row], scores[row, class_id], class_id, limit))
    scores[row[lost], class_id[lost]] = 0
