"""Anchors by k-means on box sizes, with 1 - IoU as the distance (Redmon and Farhadi, "YOLO9000")."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dusknet.data.datasets import DetectorSample
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.layers.architecture import Architecture
from dusknet.layers.yolo import AnchoredHead
from dusknet.vision.fit import Fit, Size
from dusknet.vision.pictures import picture_size

_RESTARTS, _ROUNDS, _MOST_BOXES = 8, 100, 30_000


class Anchors(NamedTuple):
    sizes: Array
    """Widths and heights in input pixels, by rising area."""
    fit: float
    """The mean IoU of a box with its best anchor."""

    def text(self, cell: tuple[float, float] | None = None) -> str:
        """The value of a cfg's `anchors`: in whole pixels, or in grid cells of the size `cell`."""
        sizes = self.sizes.round().clip(1) if cell is None else (self.sizes / cell).round(3)
        return ", ".join(f"{width:g},{height:g}" for width, height in sizes)


def box_sizes(samples: Sequence[DetectorSample], size: Size, letterbox: bool) -> Array:
    """The width and height of every box, in pixels of a network's input of `size`."""
    sizes = (
        s.labels[:, 3:] * (Fit.letterbox(picture_size(s.path), size).scaled if letterbox else size) for s in samples
    )
    return np.concatenate([np.zeros((0, 2)), *sizes])


def is_owned(sizes: Array, architecture: Architecture) -> Array:
    """For each box size, whether a head learns it: by its best anchor, or by one that passes `iou_thresh`."""
    owned = np.zeros(len(sizes), bool)
    for index, head in architecture.heads.items():
        if not isinstance(head, AnchoredHead):
            return np.ones_like(owned)
        ious, mask = _shape_iou(sizes, head.anchor_sizes(head.anchors)), list(head.own_anchors)
        owned |= np.isin(ious.argmax(1), mask) | (ious[:, mask].max(1) > architecture.setting(index, "iou_thresh"))
    return owned


def find_anchors(
    samples: Sequence[DetectorSample], count: int, size: Size, letterbox: bool = False, seed: int = 0
) -> Anchors:
    """`count` anchors for the samples' boxes: the best of several runs of k-means."""
    if min(size) < 1:
        raise DusknetError(f"size {size[0]}x{size[1]}: width and height must be 1 or more")
    boxes = box_sizes(samples, size, letterbox)
    boxes, random = boxes[boxes.min(1) > 0], np.random.default_rng(seed)
    if len(boxes) < count:
        raise DusknetError(
            f"{count} anchors need at least as many boxes, and there are {len(boxes)}; label more pictures"
        )
    boxes = random.permutation(boxes)[:_MOST_BOXES]
    return max((_k_means(boxes, count, random) for _ in range(_RESTARTS)), key=lambda anchors: anchors.fit)


def _shape_iou(boxes: Array, anchors: Array) -> Array:
    """The IoU of each box size with each anchor, as if their centres coincided."""
    shared = np.minimum.outer(boxes[:, 0], anchors[:, 0]) * np.minimum.outer(boxes[:, 1], anchors[:, 1])
    return np.asarray(shared / (boxes.prod(1)[:, None] + anchors.prod(1) - shared))


def _k_means(boxes: Array, count: int, random: np.random.Generator) -> Anchors:
    anchors = random.choice(boxes, 1)
    while len(anchors) < count:  # k-means++: a box far from the anchors so far is likelier to be the next
        distance = (1 - _shape_iou(boxes, anchors).max(1)) ** 2 + 1e-12
        anchors = np.vstack([anchors, random.choice(boxes, p=distance / distance.sum())])
    for _ in range(_ROUNDS):
        nearest = _shape_iou(boxes, anchors).argmax(1)
        members = np.bincount(nearest, minlength=count)[:, None]
        sums = np.column_stack([np.bincount(nearest, side, count) for side in boxes.T])
        before, anchors = anchors, np.where(members, sums / members.clip(1), anchors)
        if np.array_equal(before, anchors):
            break
    return Anchors(anchors[np.argsort(anchors.prod(1))], float(_shape_iou(boxes, anchors).max(1).mean()))
