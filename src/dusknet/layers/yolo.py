"""The heads of YOLOv3 and later."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from dusknet.graph.ops import Array, Shape
from dusknet.graph.tensor import Tensor, if_greater
from dusknet.layers.base import Builder, layer
from dusknet.layers.head import Decoded, Head, fields, grid_priors, place
from dusknet.layers.options import OptionError, configurable, option
from dusknet.layers.values import Natural


@configurable
class AnchoredHead(Head):
    """What [yolo] and [Gaussian_yolo] share: anchors in pixels, of which `mask` chooses the head's own."""

    anchors: tuple[float, ...] | None = option(default=None, shown="all 0.5")
    mask: tuple[Natural, ...] | None = option(default=None, shown="all anchors")
    scale_x_y: float = 1
    nms_kind: Literal["default", "greedynms", "diounms", "cornersnms"] = option(default="default", lenient=True)
    beta_nms: float = 0.6

    training: ClassVar[Mapping[str, Any]] = {
        "ignore_thresh": 0.5,
        "truth_thresh": 1.0,
        "iou_thresh": 1.0,
        "iou_thresh_kind": "iou",
        "iou_loss": "mse",
        "iou_normalizer": 0.75,
        "obj_normalizer": 1.0,
        "cls_normalizer": 1.0,
        "delta_normalizer": 1.0,
        "uc_normalizer": 1.0,
        "max_delta": float("inf"),
        "counters_per_class": (),
        "label_smooth_eps": 0.0,
        "objectness_smooth": False,
    }
    inert: ClassVar[tuple[str, ...]] = ("map", "show_details", "beta1")

    centre_fields: ClassVar[tuple[int, int]]
    size_fields: ClassVar[tuple[int, int]]

    @property
    def own_anchors(self) -> tuple[int, ...]:
        """The indices of the anchors that this head predicts with."""
        return self.mask or tuple(range(self.num))

    @property
    def per_cell(self) -> int:
        return len(self.mask) if self.mask else self.num

    @property
    def objectness_channels(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.channel_mask((self.objectness_field,))).tolist())

    @property
    def nms_exponent(self) -> float | None:
        return {"greedynms": 0.6, "diounms": self.beta_nms}.get(self.nms_kind)

    def build(self, x: Tensor, net: Builder) -> Tensor:
        self.check_channels(x)
        if max(self.own_anchors) >= self.num:
            problem = f"mask names anchor {max(self.own_anchors)}, but num={self.num} and they count from 0; raise num"
            raise OptionError(problem, "mask")
        y = self.activate(x)
        if self.scale_x_y == 1:
            return y
        stretch = self.channel_mask(self.centre_fields) * (self.scale_x_y - 1)
        return y * (1 + stretch) - stretch / 2

    def activate(self, x: Tensor) -> Tensor:
        """The sigmoid of every value but the sizes."""
        return if_greater(self.channel_mask(self.size_fields), 0, x, x.sigmoid())

    def channel_mask(self, chosen: tuple[int, ...]) -> Array:
        """For each channel, 1 if it is one of the chosen fields of its anchor."""
        row = np.isin(np.arange(self.objectness_field + 1 + self.classes), chosen)
        return np.tile(row, len(self.own_anchors)).reshape(1, -1, 1, 1).astype(np.float32)

    def priors(self, output: Shape, network: Shape) -> Array:
        pixels = self.anchor_sizes(self.anchors)[list(self.own_anchors)]
        return grid_priors(output[2], output[3], pixels / (network[3], network[2]))


@layer("yolo")
class Yolo(AnchoredHead):
    """The head of YOLOv3 and later. Each anchor in `mask` has x, y, w, h, objectness and classes.

    All but w and h take a sigmoid; with `new_coords` none does, for the layer before is logistic.
    `scale_x_y` stretches x and y about the cell's centre. A size is exp(v), or 4v² with `new_coords`,
    times its anchor, which is in input pixels. NMS compares the IoU with its threshold; `greedynms`
    first takes off R^0.6 and `diounms` R^`beta_nms`, R being the squared distance between the centres
    over the squared diagonal of the enclosing box.
    """

    new_coords: bool = False

    training: ClassVar[Mapping[str, Any]] = {"focal_loss": False, "embedding_layer": 999999}
    inert = ("track_history_size", "sim_thresh", "dets_for_track", "dets_for_show", "track_ciou_norm")
    centre_fields = (0, 1)
    size_fields = (2, 3)

    def activate(self, x: Tensor) -> Tensor:
        return x if self.new_coords else super().activate(x)

    def decode(self, rows: Tensor, priors: Tensor) -> Decoded:
        size, objectness = fields(rows, 2, 4), fields(rows, 4, 5)
        growth = 4 * size * size if self.new_coords else size.exp()
        return Decoded(place(fields(rows, 0, 2), growth, priors), objectness, objectness * fields(rows, 5))


@layer("Gaussian_yolo")
class GaussianYolo(AnchoredHead):
    """[yolo] with an uncertainty after each of x, y, w and h, whose mean lowers the score (Choi et al.).

    Of the values of `yolo_point`, only `center` is supported.
    """

    yolo_point: Literal["center", "left_top", "right_bottom"] = option(default="center", lenient=True)

    objectness_field = 8
    centre_fields = (0, 2)
    size_fields = (4, 6)

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if self.yolo_point != "center":
            raise OptionError(f"yolo_point={self.yolo_point} is not supported; only center is", "yolo_point")
        return super().build(x, net)

    def decode(self, rows: Tensor, priors: Tensor) -> Decoded:
        boxes = place(fields(rows, 0, 4, 2), fields(rows, 4, 8, 2).exp(), priors)
        certainty = 1 - fields(rows, 1, 8, 2).mean(len(rows.shape) - 1)
        objectness = fields(rows, 8, 9)
        return Decoded(boxes, objectness, objectness * certainty * fields(rows, 9))
