"""The C structures that darknet.py's functions return, as Python objects with the same fields."""

from collections.abc import Iterator
from typing import NamedTuple

from dusknet.graph.ops import Array
from dusknet.layers.decoder import Rows


class BOX(NamedTuple):
    x: float
    y: float
    w: float
    h: float


class DETECTION(NamedTuple):
    bbox: BOX
    classes: int
    best_class_idx: int
    prob: Array
    objectness: float


class DETNUMPAIR(NamedTuple):
    num: int
    dets: "Boxes"


class METADATA(NamedTuple):
    classes: int
    names: list[bytes]


class Boxes:
    """The array of DETECTION that `get_network_boxes` returns. NMS zeroes its scores in place."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows.boxes)

    def __getitem__(self, index: int) -> DETECTION:
        box, (objectness,), scores = (part[index] for part in self.rows)
        return DETECTION(
            BOX(*box.tolist()), len(scores), int(scores.argmax()) if scores.any() else -1, scores, float(objectness)
        )

    def __iter__(self) -> Iterator[DETECTION]:
        return map(self.__getitem__, range(len(self)))
