"""The head of YOLOv2."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from dusknet.graph.ops import BATCH, Array, Shape
from dusknet.graph.tensor import Tensor, if_greater
from dusknet.layers.base import Builder, layer
from dusknet.layers.head import Decoded, Head, fields, grid_priors, place
from dusknet.layers.hierarchy import Hierarchy
from dusknet.layers.options import OptionError, option


@layer("region")
class Region(Head):
    """The head of YOLOv2. Objectness takes a sigmoid, and the classes a softmax if `softmax` is set.

    Anchors are in grid cells. With a `tree`, probabilities are multiplied down from the root, and only
    the last class above 0.5 scores, with that product. `classfix=-1` drops objectness below 0.5.
    """

    anchors: tuple[float, ...] | None = option(default=None, shown="all 0.5")
    coords: int = 4
    softmax: bool = False
    tree: Hierarchy | None = None
    classfix: int = 0

    training: ClassVar[Mapping[str, Any]] = {
        "thresh": 0.5,
        "rescore": False,
        "bias_match": False,
        "focal_loss": False,
        "coord_scale": 1.0,
        "object_scale": 1.0,
        "noobject_scale": 1.0,
        "class_scale": 1.0,
    }
    inert = ("absolute", "log", "sqrt", "mask_scale", "map")
    anchors_in_cells = True

    @property
    def gated(self) -> bool:
        return self.softmax or self.tree is not None  # raw class values can exceed 1

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if self.coords != 4:
            raise OptionError("only boxes are supported: use coords=4", "coords")
        self.check_channels(x)
        length = 5 + self.classes
        field = np.arange(length).reshape(1, length, 1, 1)
        # Fields go on the channel axis, where a softmax is cheapest.
        rows = x.reshape(BATCH, self.num, length, x.shape[2] * x.shape[3]).transpose(0, 2, 1, 3)
        y = if_greater(field == 4, 0, rows.sigmoid(), rows)
        if self.gated:
            y = if_greater(field, 4, self._probabilities(rows.slice(1, 5, length)).pad((5, 0), (0, 0), (0, 0)), y)
        return y.transpose(0, 2, 1, 3).reshape(*x.shape)

    def _probabilities(self, logits: Tensor) -> Tensor:
        """The softmax of the class logits on axis 1: over all classes, or over each group of siblings."""
        if self.tree:
            return self.tree.softmax(logits.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
        return logits.softmax(1)

    def priors(self, output: Shape, network: Shape) -> Array:
        return grid_priors(output[2], output[3], self.anchor_sizes(self.anchors) / (output[3], output[2]))

    def decode(self, rows: Tensor, priors: Tensor) -> Decoded:
        boxes = place(fields(rows, 0, 2).sigmoid(), fields(rows, 2, 4).exp(), priors)
        objectness, classes = fields(rows, 4, 5), fields(rows, 5)
        if self.classfix == -1:
            objectness = if_greater(0.5, objectness, 0, objectness)
        if not self.tree:
            return Decoded(boxes, objectness, objectness * classes)
        absolute = self.tree.absolute(classes)
        rank = if_greater(absolute, 0.5, np.arange(1, self.classes + 1), 0)
        last = rank.max(len(rank.shape) - 1).maximum(1)
        return Decoded(boxes, objectness, if_greater(last, rank, 0, absolute))
