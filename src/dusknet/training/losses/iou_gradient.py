"""The direction in which the IoU losses move a box (Rezatofighi et al., "GIoU"; Zheng et al., "Distance-IoU").

It is the gradient of the measure, with Darknet's two departures from it, each marked below.
"""

import math

import torch
from torch import Tensor


def aspect_gap(size: Tensor, wanted: Tensor) -> Tensor:
    """The difference between two sizes' aspect angles, which CIoU penalises."""
    return torch.atan2(wanted[..., 0], wanted[..., 1]) - torch.atan2(size[..., 0], size[..., 1])


def iou_gradient(boxes: Tensor, truth: Tensor, kind: str) -> Tensor:
    """The gradient of the IoU measure `kind` for each box, towards its truth."""
    boxes = boxes.detach().requires_grad_()
    centre, size = boxes[:, :2], boxes[:, 2:]
    with torch.enable_grad():
        doubled = 2 * size - size.detach()  # Darknet doubles the gradient of the size
        inner, outer = _extents(centre, doubled, truth)
        meets, shared = (inner > 0).all(1), _area(inner)
        union = _area(doubled) + _area(truth[:, 2:]) - shared
        iou = shared / union
        measure = torch.where(union > 0 if kind == "iou" else meets, iou, 0)
        if kind == "giou":
            measure = measure + union / _area(outer)
        if kind in ("diou", "ciou"):
            mirrored = 2 * centre.detach() - centre  # Darknet negates the diagonal's gradient at the centre
            diagonal = _extents(mirrored, size, truth)[1].square().sum(1)
            measure = measure - (centre - truth[:, :2]).square().sum(1) / diagonal
        (gradient,) = torch.autograd.grad(measure.sum(), boxes)
    if kind == "ciou":
        size = size.detach()
        gap = aspect_gap(size, truth[:, 2:])
        penalty = 4 / math.pi**2 * gap**2
        strength = 8 / math.pi**2 * gap * penalty / (1 - iou.detach() + penalty + 1e-6)
        gradient[:, 2:] += strength[:, None] * torch.stack([size[:, 1], -size[:, 0]], 1)
    return gradient


def _area(sides: Tensor) -> Tensor:
    """Width times height. The gradient of `prod` would make the host wait for a GPU, to look for zeros."""
    width, height = sides.unbind(1)
    return width * height


def _extents(centre: Tensor, size: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The sides of the overlap, negative where there is none, and those of the enclosing box."""
    low, high = centre - size / 2, centre + size / 2
    true_low, true_high = truth[:, :2] - truth[:, 2:] / 2, truth[:, :2] + truth[:, 2:] / 2
    inner = torch.minimum(high, true_high) - torch.maximum(low, true_low)
    return inner, torch.maximum(high, true_high) - torch.minimum(low, true_low)
