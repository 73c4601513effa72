"""The training rule of [region], YOLOv2's head."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dusknet.training.losses.matches import Matches
from dusknet.training.losses.rule import (
    ForwardPass,
    Grid,
    HeadRule,
    best_overlap,
    focal_weight,
    iou,
    lasts,
    on_paths,
    shape_iou,
)

_PRIOR_PICTURES, _PRIOR_WEIGHT = 12_800, 0.01
"""For the first pictures, every box is drawn with this weight to its anchor, at the centre of its cell."""


class RegionRule(HeadRule):
    """Each truth is learned in its centre's cell, by the anchor or box whose shape fits it best."""

    def delta(self, grid: Grid, given: ForwardPass) -> Tensor:
        truth, objectness, classfix = given.truth, grid.values[..., 4], self.head.classfix
        slope, delta = objectness * (1 - objectness), torch.zeros_like(grid.values)
        overlap, nearest = best_overlap(grid.boxes, truth)
        ignored = overlap > self.setting("thresh")
        target = overlap if classfix == -1 else torch.where(ignored, objectness, 0)
        delta[..., 4] = self.setting("noobject_scale") * (target - objectness) * slope
        if classfix > 0:
            class_id = truth[ignored.nonzero()[:, 0], nearest[ignored], 4]
            scale = objectness[ignored][:, None] if classfix == 2 else 1
            delta[..., 5:][ignored] = scale * self._class_delta(grid.values[ignored][:, 5:], class_id)
        if given.seen < _PRIOR_PICTURES:
            delta[..., :4] = _PRIOR_WEIGHT * _box_delta(grid.values, truth.new_tensor([0.5, 0.5, 0, 0]))

        picture, box = (truth[..., 0] > 0).nonzero(as_tuple=True)
        truth = truth[picture, box]
        cell = grid.cells_of(truth)
        shapes = grid.priors[0, cell, :, 4:] if self.setting("bias_match") else grid.boxes[picture, cell, :, 2:]
        matches = Matches.of(picture, cell, shape_iou(truth[:, None, 2:4], shapes).argmax(1), truth)
        matches = matches.where(lasts(matches.slots(grid)))
        rows, truth = matches.rows, matches.truth
        values, priors = grid.values[rows], grid.priors[0, matches.cell, matches.anchor]
        encoded = torch.cat([(truth[:, :2] - priors[:, :2]) / priors[:, 2:4], (truth[:, 2:4] / priors[:, 4:]).log()], 1)
        target = iou(grid.boxes[rows], truth[:, :4]) if self.setting("rescore") else torch.ones_like(values[:, 4])
        parts = (
            self.setting("coord_scale") * _box_delta(values, encoded),
            (self.setting("object_scale") * (target - values[:, 4]) * slope[rows])[:, None],
            self._class_delta(values[:, 5:], truth[:, 4]),
        )
        delta[rows] = torch.cat(parts, 1)
        return delta

    def _class_delta(self, values: Tensor, class_id: Tensor) -> Tensor:
        target, weight = F.one_hot(class_id.long(), self.head.classes).to(values), torch.ones_like(values)
        if self.head.tree:
            target, weight = on_paths(self.head.tree.parents, target)
        elif self.setting("focal_loss"):
            weight = focal_weight((values * target).sum(1, keepdim=True))
        return float(self.setting("class_scale")) * weight * (target - values)


def _box_delta(values: Tensor, encoded: Tensor) -> Tensor:
    """The delta of raw box values towards an encoded box, through the centre's sigmoid."""
    offset = values[..., :2].sigmoid()
    return torch.cat([(encoded[..., :2] - offset) * offset * (1 - offset), encoded[..., 2:] - values[..., 2:4]], -1)
