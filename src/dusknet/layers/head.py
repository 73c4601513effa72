"""What the detection heads share: the way from a head's output to boxes and scores."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dusknet.graph.ops import BATCH, Array, Shape
from dusknet.graph.tensor import Tensor, concat
from dusknet.layers.base import Layer
from dusknet.layers.options import OptionError, configurable
from dusknet.layers.values import LARGEST_COUNT, Count


class Decoded(NamedTuple):
    """The boxes and scores that a head's rows stand for."""

    boxes: Tensor
    """Centre x, centre y, width and height, relative to the network's input."""
    objectness: Tensor
    scores: Tensor


def fields(rows: Tensor, start: int, stop: int | None = None, step: int = 1) -> Tensor:
    """A slice of each row's values, along the last axis."""
    return rows.slice(len(rows.shape) - 1, start, stop or rows.shape[-1], step)


@configurable
class Head(Layer):
    """A layer whose output is a row of numbers for each anchor of each cell of a grid."""

    classes: Count = 20
    num: Count = 1

    training: ClassVar[Mapping[str, Any]] = {"max": LARGEST_COUNT, "jitter": 0.2, "resize": 1.0, "random": 0.0}
    objectness_field: ClassVar[int] = 4
    """The index of objectness in a row. The box's values come before it, and the classes after."""
    anchors_in_cells: ClassVar[bool] = False
    """Whether anchors are measured in grid cells, and not in input pixels."""

    @property
    def gated(self) -> bool:
        """Whether a row counts only if its objectness passes the threshold."""
        return True

    @property
    def objectness_channels(self) -> tuple[int, ...]:
        """The objectness channels of the head's output, if a cell counts only when one of them passes the threshold."""
        return ()

    @property
    def nms_exponent(self) -> float | None:
        """The power of the distance between centres that NMS takes off the IoU, if any."""
        return None

    def rows(self, output: Tensor) -> Tensor:
        """The output as (batch, cells, anchors, fields), which NumPy evaluates without a copy."""
        _, channels, height, width = output.shape
        length = self.objectness_field + 1 + self.classes
        return output.reshape(BATCH, channels // length, length, height * width).transpose(0, 3, 1, 2)

    def priors(self, output: Shape, network: Shape) -> Array:
        """For each row: its cell's corner and size, and its anchor's size, relative to the input."""
        raise NotImplementedError

    def decode(self, rows: Tensor, priors: Tensor) -> Decoded:
        """The one formula for boxes and scores. It works along the last axis, on any choice of rows."""
        raise NotImplementedError

    @property
    def per_cell(self) -> int:
        """The number of boxes that each cell predicts."""
        return self.num

    def input_width(self, classes: int) -> int:
        """The filters or outputs that the layer before needs."""
        return self.per_cell * (self.objectness_field + 1 + classes)

    def check_channels(self, x: Tensor) -> None:
        """Raises unless the head's input has a channel for each value of each anchor."""
        if x.channels != (needed := self.input_width(self.classes)):
            raise OptionError(
                f"classes={self.classes} needs filters={needed} in the layer before, not {x.channels} "
                f"({self.per_cell} anchors x (classes + {self.objectness_field + 1}))",
                "classes",
            )

    def anchor_sizes(self, anchors: tuple[float, ...] | None) -> Array:
        """The width and height of each of the `num` anchors. As in Darknet, a value that is not given is 0.5."""
        return np.reshape([*(anchors or ()), *[0.5] * 2 * self.num][: 2 * self.num], (self.num, 2))

    def warnings(self) -> dict[str, str]:
        given = len(getattr(self, "anchors", None) or ())
        problem = f"num={self.num} needs {2 * self.num} anchor values, not {given}; as in Darknet, the rest are 0.5"
        return {"anchors": problem} if 0 < given < 2 * self.num else {}


def grid_priors(height: int, width: int, anchors: Array) -> Array:
    """`Head.priors` for a grid with the same anchors in every cell, as (cells, anchors, 6)."""
    priors = np.empty((height, width, len(anchors), 6), np.float32)
    priors[..., 0] = np.arange(width)[:, None] / width
    priors[..., 1] = np.arange(height)[:, None, None] / height
    priors[..., 2:4] = 1 / width, 1 / height
    priors[..., 4:6] = anchors
    return priors.reshape(height * width, len(anchors), 6)


def place(offset: Tensor, growth: Tensor, priors: Tensor) -> Tensor:
    """Boxes, from their centres' offsets within the cell and their sizes as multiples of the anchor."""
    centre = fields(priors, 0, 2) + offset * fields(priors, 2, 4)
    return concat([centre, growth * fields(priors, 4, 6)], len(centre.shape) - 1)
