"""Small objects in large pictures: overlapping tiles, and how their boxes become the picture's."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dusknet.graph.ops import Array
from dusknet.vision.boxes import corners, overlap
from dusknet.vision.fit import Size

_OVERLAP = 0.5
"""The least share of a tile that its neighbour covers too."""
_GROWTH = math.sqrt(2)
"""The ratio of each size of tile to the one before."""
_SHRINK = 1.25
"""A picture up to this many times a tile's size is seen well enough as a whole."""
_CONTAINED, _PART = 0.8, 0.3
"""A box that lies within another to the share _CONTAINED is the same object if their IoU is above _PART."""
_EDGE = 0.02
"""A box that comes within this share of a tile's inner edge is taken to be cut by it."""


class Tile(NamedTuple):
    """A rectangle of a picture, in pixels, that the network sees by itself."""

    left: int
    top: int
    right: int
    bottom: int

    def cuts(self, boxes: Array, picture: Size) -> Array:
        """Which boxes, relative to the tile, reach an edge that is not the picture's own."""
        edges = corners(boxes)
        reached = np.hstack([edges[:, :2] < _EDGE, edges[:, 2:] > 1 - _EDGE])
        return np.asarray((reached & np.not_equal(self, (0, 0, *picture))).any(1))

    def to_picture(self, boxes: Array, picture: Size) -> Array:
        """Boxes that are relative to the tile, made relative to the picture."""
        size = (self.right - self.left, self.bottom - self.top)
        return np.asarray((boxes * (size * 2) + (self.left, self.top, 0, 0)) / (picture * 2), np.float32)


def tiles(picture: Size, network: Size) -> Iterator[Tile]:
    """A picture's tiles: at the network's size, then at larger and larger sizes, up to the whole picture.

    An object that every tile of one size cuts is larger than their overlap, so the next size sees it well.
    """
    width, height = network
    while picture[0] > _SHRINK * width or picture[1] > _SHRINK * height:
        for top, bottom in _spans(picture[1], height):
            for left, right in _spans(picture[0], width):
                yield Tile(left, top, right, bottom)
        width, height = math.ceil(_GROWTH * width), math.ceil(_GROWTH * height)
    yield Tile(0, 0, *picture)


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """The start and end of evenly spaced, overlapping intervals of `side` that cover `length`."""
    if length <= side:
        return [(0, length)]
    count = 1 + math.ceil((length - side) / (side * (1 - _OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, count).round().astype(int).tolist()]


def merge(boxes: Array, scores: Array, classes: Array, views: Array, limit: float) -> Array:
    """The indices, best first, of the boxes that are not another tile's worse view of the same object.

    Two tiles often see different extents of one object, so a box that lies within the other counts too,
    unless it is so much smaller that it is an object of its own, such as a child in front of an adult.
    """
    order, areas = np.argsort(-scores, kind="stable"), boxes[:, 2] * boxes[:, 3]
    alive = np.ones(len(boxes), bool)
    for index in order:
        if alive[index]:
            rivals = np.flatnonzero((classes == classes[index]) & (views != views[index]) & (scores <= scores[index]))
            (iou,) = overlap(boxes[index, None], boxes[rivals])
            shared = iou / (1 + iou) * (areas[index] + areas[rivals])
            within = shared > _CONTAINED * np.minimum(areas[index], areas[rivals])
            alive[rivals] &= iou <= np.where(within, min(_PART, limit), limit)
    return order[alive[order]]
