"""The training rules of [softmax] and [cost], whose truth has the size of their input."""

import torch

from dusknet.layers.architecture import Architecture
from dusknet.layers.softmax import Softmax
from dusknet.training.losses.rule import ForwardPass, Rule, RuleResult, on_paths

MASKED = -1234
"""The truth value that `type=masked` ignores."""


class SoftmaxRule(Rule):
    """Cross-entropy, over each group of siblings if the classes form a tree."""

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__(architecture, index)
        layer = architecture.layers[index]
        assert isinstance(layer, Softmax)
        self._tree, self.replayable = layer.tree, not layer.tree

    def __call__(self, given: ForwardPass) -> RuleResult:
        source, output = given.outputs[self.index - 1].flatten(1), given.outputs[self.index].detach().flatten(1)
        truth = given.truth.flatten(1)
        truth, weight = on_paths(self._tree.parents, truth) if self._tree else (truth, 1.0)
        delta = (truth - weight * output) * (not self.setting("noloss"))
        return source, delta, -(truth * output.clamp(min=1e-30).log()).sum()


class CostRule(Rule):
    """The squared error, or its masked or smooth form."""

    replayable = True

    def __init__(self, architecture: Architecture, index: int) -> None:
        super().__init__(architecture, index)
        self._kind = self.choice("type", ("sse", "masked", "smooth"), "sse")
        # Darknet's softmax hands a delta on unchanged, so a [cost] after it adds to the softmax's delta.
        self._after_softmax = index > 1 and isinstance(architecture.layers[index - 1], Softmax)
        self.needs = [index - 1 - self._after_softmax, index - 1]

    def __call__(self, given: ForwardPass) -> RuleResult:
        source, truth = given.outputs[self.needs[0]].flatten(1), given.truth.flatten(1)
        error = truth - given.outputs[self.index - 1].detach().flatten(1)
        if self._kind == "masked":
            error = torch.where(truth == MASKED, 0, error)
        delta = error.clamp(-1, 1) if self._kind == "smooth" else error
        return source, self.setting("scale") * delta, error.square().sum() * (not self._after_softmax)
