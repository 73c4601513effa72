"""The training rule of each kind of head.

Darknet's heads have no loss to differentiate. Each has a rule for its delta: minus the gradient at its
input, not divided by the batch. Every cfg's settings were tuned to those rules, so they are kept exactly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from dusknet.errors import DusknetError
from dusknet.layers.architecture import Architecture
from dusknet.layers.detection import Detection
from dusknet.layers.losses import Contrastive, Cost
from dusknet.layers.region import Region
from dusknet.layers.softmax import Softmax
from dusknet.layers.yolo import AnchoredHead
from dusknet.training.losses.contrastive import ContrastiveRule
from dusknet.training.losses.detection import DetectionRule
from dusknet.training.losses.plain import CostRule, SoftmaxRule
from dusknet.training.losses.region import RegionRule
from dusknet.training.losses.rule import ForwardPass, Rule
from dusknet.training.losses.yolo import YoloRule

_RULES: dict[type, type[Rule]] = {
    AnchoredHead: YoloRule,
    Region: RegionRule,
    Detection: DetectionRule,
    Contrastive: ContrastiveRule,
    Softmax: SoftmaxRule,
    Cost: CostRule,
}


class Deltas(NamedTuple):
    """The network's tensors that take a delta, and those deltas."""

    tensors: list[torch.Tensor]
    deltas: list[torch.Tensor]
    loss: torch.Tensor
    """The loss to report, summed over the samples. No gradient comes from it."""


class Objective:
    """The rules of all of a network's heads."""

    def __init__(self, architecture: Architecture) -> None:
        layers = architecture.layers
        # A softmax is a head only at the end of a classifier; elsewhere it is an ordinary layer.
        last = None if architecture.heads else architecture.choose(None)[0]
        self.rules = [
            rule(architecture, index)
            for index, layer in enumerate(layers)
            for kind, rule in _RULES.items()
            if isinstance(layer, kind) and (kind is not Softmax or index == last)
        ]
        if not self.rules:
            raise DusknetError(f"{architecture.path}: nothing to train for; end it with [yolo], [softmax] or [cost]")
        self.layers = sorted({index for rule in self.rules for index in rule.needs})
        """The layers whose outputs the rules read."""
        self.watched = set(self.layers) - {rule.needs[0] for rule in self.rules}
        """Those of `layers` that take no delta."""

    def __call__(self, x: torch.Tensor, outputs: Sequence[torch.Tensor], truth: torch.Tensor, seen: int) -> Deltas:
        """Applies every rule to a pass. `outputs` are those of `self.layers`, in order."""
        given = ForwardPass(tuple(x.shape), dict(zip(self.layers, outputs, strict=True)), truth, seen)
        tensors, deltas, losses = zip(*(rule(given) for rule in self.rules), strict=True)
        return Deltas(list(tensors), list(deltas), torch.stack(losses).sum())
