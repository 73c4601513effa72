"""The base classes of the heads' training rules, and the formulas that several use."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dusknet.engines.torch.lowering import lower
from dusknet.errors import suggestion, warn
from dusknet.graph import tensor as graph
from dusknet.graph.ops import BATCH, Input, Shape
from dusknet.layers.architecture import Architecture
from dusknet.layers.head import Head

_TRUTHS_AT_ONCE = 256
"""Bounds the memory that the IoUs of a crowded picture take."""


class ForwardPass(NamedTuple):
    """A forward pass's outputs by layer, with its truth and the number of samples seen before it."""

    input_shape: Shape
    outputs: dict[int, Tensor]
    truth: Tensor
    """For a detector, (pictures, boxes, 6): centre x, centre y, width, height, class and track. Spare rows are 0."""
    seen: int


RuleResult = tuple[Tensor, Tensor, Tensor]
"""A tensor of the network, its delta, and the loss to report."""


class Rule:
    """How one layer turns a forward pass and its truth into a delta."""

    replayable = False
    """Whether a CUDA graph can capture the rule: it reads neither a GPU's values on the host nor `seen`."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        if index == 0:
            raise architecture.sections[0].header.error("this layer needs one before it to train")
        self.architecture, self.index = architecture, index
        self.needs = [index - 1, index]
        """The layers whose outputs the rule reads. The first takes the delta."""
        self.setting = functools.cache(functools.partial(architecture.setting, index))

    def __call__(self, given: ForwardPass) -> RuleResult:
        raise NotImplementedError

    def choice(self, key: str, choices: Sequence[str], otherwise: str) -> str:
        """A key's word. As in Darknet, an unknown one means `otherwise`."""
        if (word := str(self.setting(key))) in choices:
            return word
        place = self.architecture.sections[self.index].options[key].place
        remedy = suggestion(word, choices) or f"; use {', '.join(choices)}"
        warn(f"{place}: unknown {key} {word}, so {otherwise} is used{remedy}")
        return otherwise


class Grid(NamedTuple):
    """A head's rows, as (pictures, cells, anchors, values)."""

    source: Tensor
    """The head's input, which takes the delta."""
    values: Tensor
    boxes: Tensor
    priors: Tensor
    height: int
    width: int

    def cells_of(self, boxes: Tensor) -> Tensor:
        """The index of the cell that holds each box's centre."""
        column, row = (boxes[..., 0] * self.width).long(), (boxes[..., 1] * self.height).long()
        return row.clamp(0, self.height - 1) * self.width + column.clamp(0, self.width - 1)


class HeadRule(Rule):
    """A rule for a detection head, which works on the head's rows as a `Grid`."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__(architecture, index)
        self.head: Any = architecture.heads[index]
        self._readers = functools.lru_cache(64)(functools.partial(_readers, self.head))

    def __call__(self, given: ForwardPass) -> RuleResult:
        grid = self.grid(given)
        delta = self.delta(grid, given)
        return grid.source, delta, delta.square().sum()

    def delta(self, grid: Grid, given: ForwardPass) -> Tensor:
        """The delta of each of the grid's values."""
        raise NotImplementedError

    def grid(self, given: ForwardPass) -> Grid:
        output = given.outputs[self.index].detach().float()
        rows, decode, priors = self._readers(tuple(output.shape[1:]), given.input_shape, output.device)
        (source,), (values,) = rows(given.outputs[self.index - 1].reshape(output.shape)), rows(output)
        return Grid(source, values, decode(values, priors)[0], priors, *output.shape[2:])


def _readers(head: Head, shape: Shape, network: Shape, device: torch.device) -> tuple[Any, Any, Tensor]:
    """The head's own formulas for rows and boxes, as PyTorch modules."""
    rows = head.rows(graph.Tensor(Input("output"), shape=(BATCH, *shape)))
    priors = torch.from_numpy(head.priors((BATCH, *shape), network))[None].to(device)
    given = (
        graph.Tensor(Input("rows"), shape=rows.shape),
        graph.Tensor(Input("priors"), shape=(BATCH, *priors.shape[1:])),
    )
    decode = lower([head.decode(*given).boxes], ["rows", "priors"], device, torch.float32)
    return lower([rows], ["output"], device, torch.float32), decode, priors


def best_overlap(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """For each of a grid's boxes, its highest IoU with any truth of its picture, and which truth that is."""
    chunks = torch.split(truth[:, None, None, :, :4], _TRUTHS_AT_ONCE, 3)
    best, nearest = iou(boxes[..., None, :], chunks[0]).max(-1)
    for number, chunk in enumerate(chunks[1:], 1):
        overlap, index = iou(boxes[..., None, :], chunk).max(-1)
        best, nearest = best.maximum(overlap), torch.where(overlap > best, index + number * _TRUTHS_AT_ONCE, nearest)
    return best, nearest


def iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of boxes given as centre and size, broadcast against each other."""

    def side(axis: int) -> Tensor:
        reach, apart = (a[..., 2 + axis] + b[..., 2 + axis]) / 2, (a[..., axis] - b[..., axis]).abs()
        return (reach - apart).clamp(max=torch.minimum(a[..., 2 + axis], b[..., 2 + axis])).clamp(min=0)

    shared = side(0) * side(1)
    return (shared / (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - shared)).nan_to_num(0, 0, 0)


def shape_iou(a: Tensor, b: Tensor) -> Tensor:
    """The IoU of two sizes, as if the boxes had one centre."""
    shared = torch.minimum(a, b).prod(-1)
    return shared / (a.prod(-1) + b.prod(-1) - shared)


def firsts(slots: Tensor) -> Tensor:
    """Which entries are the first with their value."""
    ordered, order = slots.sort(stable=True)
    starts = torch.ones_like(slots, dtype=torch.bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    return torch.empty_like(starts).index_put_((order,), starts)


def lasts(slots: Tensor) -> Tensor:
    """Which entries are the last with their value."""
    return firsts(slots.flip(0)).flip(0)


def focal_weight(p: Tensor) -> Tensor:
    """The focal weight for the true class's probability (Lin et al., "Focal Loss"; gamma 2, alpha 0.5)."""
    return 0.5 * (1 - p) * (1 - p - 2 * torch.xlogy(p, p))


def on_paths(parents: tuple[int, ...], truth: Tensor) -> tuple[Tensor, Tensor]:
    """For a tree of classes: the truth summed up to every ancestor, and each class's sum over its siblings."""
    above = torch.tensor(parents, device=truth.device) + 1  # index 0 stands for the root
    level = total = truth
    while level.any():
        level = truth.new_zeros(len(truth), len(parents) + 1).index_add_(1, above, level)[:, 1:]
        total = total + level
    siblings = truth.new_zeros(len(truth), len(parents) + 1).index_add_(1, above, total)[:, above]
    return total, siblings
