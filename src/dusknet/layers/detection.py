"""The head of YOLOv1."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from dusknet.graph.ops import BATCH, Array, Shape
from dusknet.graph.tensor import Tensor, concat
from dusknet.layers.base import Builder, layer
from dusknet.layers.head import Decoded, Head, fields, grid_priors, place
from dusknet.layers.options import OptionError
from dusknet.layers.values import Count


@layer("detection")
class Detection(Head):
    """The head of YOLOv1: a vector of each cell's classes, then `num` confidences, then `num` boxes a cell.

    With `sqrt`, the values are the roots of the sizes. Pictures are always stretched, never letterboxed.
    """

    classes: Count = 1
    side: Count = 7
    coords: int = 1
    softmax: bool = False
    sqrt: bool = False

    training: ClassVar[Mapping[str, Any]] = {
        "rescore": False,
        "forced": False,
        "coord_scale": 1.0,
        "object_scale": 1.0,
        "noobject_scale": 1.0,
        "class_scale": 1.0,
    }
    inert = ("reorg",)
    takes_flat = True

    @property
    def gated(self) -> bool:
        return False

    def input_width(self, classes: int) -> int:
        return self.side**2 * (classes + 5 * self.num)

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if self.coords != 4:
            raise OptionError("only boxes are supported: use coords=4", "coords")
        cells, needed = self.side**2, self.input_width(self.classes)
        if x.size != needed:
            problem = f"classes={self.classes} needs output={needed} in the layer before, not {x.size}"
            raise OptionError(f"{problem} (side x side x (classes + 5 x num))", "classes")
        flat, split = x.flatten(), cells * self.classes
        if not self.softmax:
            return flat
        classes = flat.slice(1, 0, split).reshape(BATCH, cells, self.classes, 1).softmax(2)
        return concat([classes.flatten(), flat.slice(1, split, needed)], 1)

    def rows(self, output: Tensor) -> Tensor:
        cells = self.side**2
        cell, box = np.ogrid[:cells, : self.num]
        ordinal = (cell * self.num + box)[..., None]
        classes = (cell + 0 * box)[..., None] * self.classes + np.arange(self.classes)
        confidence = cells * self.classes + ordinal
        coordinates = cells * (self.classes + self.num) + 4 * ordinal + np.arange(4)
        indices = np.concatenate([coordinates, confidence, classes], 2)
        return output.gather(1, indices.ravel()).reshape(BATCH, *indices.shape)

    def priors(self, output: Shape, network: Shape) -> Array:
        return grid_priors(self.side, self.side, np.ones((self.num, 2)))

    def decode(self, rows: Tensor, priors: Tensor) -> Decoded:
        size, confidence = fields(rows, 2, 4), fields(rows, 4, 5)
        boxes = place(fields(rows, 0, 2), size * size if self.sqrt else size, priors)
        return Decoded(boxes, confidence, confidence * fields(rows, 5))
