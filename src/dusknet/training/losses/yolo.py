"""The training rule of [yolo] and [Gaussian_yolo]."""

import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dusknet.layers.architecture import Architecture
from dusknet.layers.yolo import GaussianYolo
from dusknet.training.losses.iou_gradient import aspect_gap, iou_gradient
from dusknet.training.losses.matches import Matches
from dusknet.training.losses.rule import (
    ForwardPass,
    Grid,
    HeadRule,
    RuleResult,
    best_overlap,
    firsts,
    focal_weight,
    lasts,
    shape_iou,
)

_IOU_KINDS = ("iou", "giou", "diou", "ciou")


class YoloRule(HeadRule):
    """Matches truths to rows by anchor and by overlap, and gives their objectness, class and box deltas."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__(architecture, index)
        self._gaussian = isinstance(self.head, GaussianYolo)
        self._kind = self.choice("iou_loss", ("mse", *_IOU_KINDS), "iou")
        self._match_kind = self.choice("iou_thresh_kind", _IOU_KINDS, "iou")
        self._smooth = self.setting("objectness_smooth")
        self.replayable = self.setting("truth_thresh") >= 1
        options = architecture.sections[index].options
        if self._gaussian and self._smooth:
            raise options["objectness_smooth"].error("[Gaussian_yolo] cannot train with objectness_smooth; remove it")
        counts = torch.tensor(self.setting("counters_per_class") or [1.0] * self.head.classes)
        if len(counts) != self.head.classes:
            raise options["counters_per_class"].error(f"it needs a count for each of {self.head.classes} classes")
        self._balanced = bool(self.setting("counters_per_class"))
        self._multipliers = (
            (counts.max() / counts.clamp(min=1)).clamp(max=self.setting("max_delta") if self._balanced else 1).tolist()
        )

    def anchor_matches(self, grid: Grid, given: ForwardPass, *, best_only: bool = False) -> Matches:
        """Matches each truth, in its centre's cell, to the anchor most like it and to those within iou_thresh."""
        truth, own = given.truth, _constant(given.truth.device, *self.head.own_anchors)
        relative = self.head.anchor_sizes(self.head.anchors) / given.input_shape[:1:-1]
        anchors = _constant(truth.device, *map(tuple, relative.tolist()))
        sizes = truth[..., None, 2:4]
        similarity = shape_iou(sizes, anchors)
        chosen = similarity.argmax(-1, keepdim=True) == own
        if not best_only and self.setting("iou_thresh") < 1:
            if self._match_kind == "giou":
                similarity = (
                    similarity
                    - 1
                    + (torch.minimum(sizes, anchors).prod(-1) / similarity) / torch.maximum(sizes, anchors).prod(-1)
                )
            elif self._match_kind == "ciou":
                gap = 4 / math.pi**2 * aspect_gap(anchors, sizes) ** 2
                similarity = similarity - gap**2 / (1 - similarity + gap + 1e-6)
            chosen |= similarity[..., own] > self.setting("iou_thresh")
        counts = (torch.arange(count, device=truth.device) for count in chosen.shape)
        picture, box, anchor = torch.cartesian_prod(*counts).T
        real, truth = (chosen & (truth[..., :1] > 0)).flatten(), truth[picture, box]
        return Matches(picture, grid.cells_of(truth), anchor, truth, real)

    def __call__(self, given: ForwardPass) -> RuleResult:
        grid = self.grid(given)
        overlap, nearest = best_overlap(grid.boxes, given.truth)
        delta, field = self._delta(grid, given, overlap, nearest), self.head.objectness_field
        if self._kind == "mse" and not self._gaussian:
            return grid.source, delta, delta.square().sum()
        # The gradient of an IoU loss does not weaken as boxes improve, so their 1 - IoU is reported instead.
        misfit = (1 - overlap) * delta[..., :field].any(-1)
        return grid.source, delta, delta[..., field:].square().sum() + misfit.sum()

    def _delta(self, grid: Grid, given: ForwardPass, overlap: Tensor, nearest: Tensor) -> Tensor:
        """The delta of every row, given each one's highest IoU with a truth and that truth's index."""
        field, weight = self.head.objectness_field, self.setting("obj_normalizer")
        objectness, classes = grid.values[..., field], grid.values[..., field + 1 :]
        with_spare = grid.values.new_zeros(len(grid.values) + 1, *grid.values.shape[1:])
        delta = with_spare[:-1]

        # Every row is background, unless it already overlaps a truth well.
        ignored = (overlap > self.setting("ignore_thresh")) & (classes.amax(-1) > 0.25)
        target = torch.where(ignored, overlap if self._smooth else objectness, 0)
        close = overlap > self.setting("truth_thresh")
        delta[..., field] = weight * (torch.where(close, overlap**2 if self._smooth else 1, target) - objectness)
        nowhere = (nearest.new_zeros(0),) * 3
        rows = close.nonzero(as_tuple=True) if self.setting("truth_thresh") < 1 else nowhere
        by_overlap = Matches.of(rows[0], rows[1], rows[2], given.truth[rows[0], nearest[rows]])

        by_anchor = self.anchor_matches(grid, given)
        decisive = by_anchor.only((firsts if self._smooth else lasts)(by_anchor.slots(grid)))
        wanted = self._multiplier(decisive) * weight * (1 - objectness[decisive.rows])
        held = delta[..., field][decisive.rows]
        with_spare[..., field][decisive.targets] = torch.where(held == 0, wanted, held) if self._smooth else wanted

        matches = Matches(*map(torch.cat, zip(by_overlap, by_anchor, strict=True)))
        self._set_class_deltas(with_spare[..., field + 1 :], classes, matches, matches.slots(grid), overlap[rows])
        with_spare[..., :field].index_put_(matches.targets, self._box_deltas(grid, matches), accumulate=True)
        if self._gaussian or self.setting("iou_thresh") < 1:
            sharers = (delta[..., field + 1 :] > 0).sum(-1) * ((delta[..., field] != 0) | self._gaussian)
            delta[..., :field] /= sharers.clamp(min=1)[..., None]
        return delta * float(self.setting("delta_normalizer"))

    def _multiplier(self, matches: Matches) -> Tensor:
        """Each match's class weight, from `counters_per_class`."""
        return _constant(matches.truth.device, *self._multipliers)[matches.truth[:, 4].long()]

    def _set_class_deltas(
        self, delta: Tensor, classes: Tensor, matches: Matches, slots: Tensor, overlaps: Tensor
    ) -> None:
        """A row's first truth sets every class; a later one only its own. Matches by overlap come first."""
        smoothing, class_id = self.setting("label_smooth_eps"), matches.truth[:, 4].long()
        values, one_hot = classes[matches.rows], F.one_hot(class_id, self.head.classes)
        own, multiplier = values.gather(1, class_id[:, None])[:, 0], self._multiplier(matches)
        if not self._gaussian and self.setting("focal_loss"):
            whole = (one_hot - values) * focal_weight(own)[:, None]
        else:
            whole = one_hot * (1 - smoothing) + smoothing / 2 - values
            if self._balanced:
                whole = whole * torch.where(one_hot > 0, multiplier[:, None] * self.setting("cls_normalizer"), 1)
        first = firsts(slots)
        delta[matches.only(first).targets] = whole
        if self._smooth:
            early = slice(len(overlaps))
            delta[(*(part[early] for part in matches.rows), class_id[early])] = multiplier[early] * (
                overlaps**2 - own[early]
            )
        delta[(*matches.only(~first).targets, class_id)] = multiplier * (1 - smoothing / 2 - own)

    def _box_deltas(self, grid: Grid, matches: Matches) -> Tensor:
        """Each match's delta for its row's box values."""
        truth, values = matches.truth[:, :4], grid.values[matches.rows][:, : self.head.objectness_field]
        priors, new_coords = grid.priors[0, matches.cell, matches.anchor], getattr(self.head, "new_coords", False)
        means = values[:, ::2] if self._gaussian else values
        growth = truth[:, 2:] / priors[:, 4:]
        encoded = torch.cat(
            [(truth[:, :2] - priors[:, :2]) / priors[:, 2:4], growth.sqrt() / 2 if new_coords else growth.log()], 1
        )
        error, scale = encoded - means, 2 - truth[:, 2:3] * truth[:, 3:4]
        weight, limit = self.setting("iou_normalizer") * self._multiplier(matches)[:, None], self.setting("max_delta")
        if self._kind == "mse" and not self._gaussian:
            return torch.mul(weight * scale, error)

        if self._gaussian:
            sigma = values[:, 1::2]
            density = torch.exp(-0.5 * (error / sigma) ** 2) / (math.sqrt(2 * math.pi) * (sigma + 0.3))
            scale = scale / 2 * density / (density + 1e-9)
            gradient = scale * error / sigma**2
        if self._kind != "mse":
            gradient = iou_gradient(grid.boxes[matches.rows], truth, self._kind)
            gradient[:, 2:] *= 1 if new_coords else means[:, 2:].exp()
        gradient = gradient * weight
        if self._gaussian:
            widen = self.setting("uc_normalizer") * scale * (error**2 / sigma**3 - 1 / (sigma + 0.3))
            gradient = torch.stack([gradient, widen], 2).flatten(1)
        return gradient.nan_to_num(0, 0, 0).clamp(-limit, limit)


@functools.lru_cache(maxsize=256, typed=True)
def _constant(device: torch.device, *values: object) -> Tensor:
    """A cached tensor of these values. Each copy to a GPU would make the host wait."""
    return torch.tensor(values, device=device)
