"""The training rule of [detection], YOLOv1's head."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dusknet.training.losses.rule import ForwardPass, Grid, HeadRule, firsts, iou


class DetectionRule(HeadRule):
    """Each cell learns its first truth, with the box that fits it best."""

    def delta(self, grid: Grid, given: ForwardPass) -> Tensor:
        side, values = self.head.side, grid.values
        delta = torch.zeros_like(values)
        delta[..., 4] = -self.setting("noobject_scale") * values[..., 4]

        picture, box = (given.truth[..., 0] > 0).nonzero(as_tuple=True)
        truth = given.truth[picture, box]
        cell = grid._replace(height=side, width=side).cells_of(truth)
        first = firsts(picture * side**2 + cell)  # a cell learns one object
        picture, cell, truth = picture[first], cell[first], truth[first]

        # Darknet compares boxes by their places within the cell, as if the cell were at the origin.
        corner = F.pad(grid.priors[0, cell, 0, :2], (0, 2))
        wanted, predicted = truth[:, :4] - corner, grid.boxes[picture, cell] - corner[:, None]
        overlap, distance = iou(predicted, wanted[:, None]), (predicted - wanted[:, None]).norm(dim=-1)
        best = torch.where(overlap.amax(1) > 0, overlap.argmax(1), distance.argmin(1))
        if self.setting("forced"):  # a cell's second box learns the small objects, and its first the large
            best = (truth[:, 2] * truth[:, 3] < 0.1).long().clamp(max=self.head.num - 1)
        chosen = values[picture, cell, best]
        encoded = torch.cat([wanted[:, :2] * side, wanted[:, 2:].sqrt() if self.head.sqrt else wanted[:, 2:]], 1)
        confidence = overlap.gather(1, best[:, None])[:, 0] if self.setting("rescore") else 1
        delta[picture, cell, best, :4] = self.setting("coord_scale") * (encoded - chosen[:, :4])
        delta[picture, cell, best, 4] = self.setting("object_scale") * (confidence - chosen[:, 4])
        one_hot = F.one_hot(truth[:, 4].long(), self.head.classes)
        delta[picture, cell, best, 5:] = self.setting("class_scale") * (one_hot - chosen[:, 5:])
        return delta
