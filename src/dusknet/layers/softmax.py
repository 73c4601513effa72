"""The softmax layer, flat or over a tree of classes."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dusknet.graph.evaluate import value_of
from dusknet.graph.ops import BATCH, Array
from dusknet.graph.tensor import Tensor, constant
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.hierarchy import Hierarchy
from dusknet.layers.options import OptionError
from dusknet.layers.values import Count


@layer("softmax", "soft")
class Softmax(Layer):
    """A softmax of the whole sample divided by `temperature`, in `groups` equal runs.

    With a `tree`, each run of siblings is one softmax and the outputs are conditional on the parent.
    `spatial` takes a softmax over each cell's channels instead.
    """

    groups: Count = 1
    temperature: float = 1
    tree: Hierarchy | None = None
    spatial: bool = False

    training: ClassVar[Mapping[str, Any]] = {"noloss": False}
    takes_flat = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if self.temperature <= 0:
            raise OptionError("temperature must be above 0", "temperature")
        if x.size % self.groups:
            raise OptionError(f"groups={self.groups} does not divide {x.size} values", "groups")
        if self.spatial:
            return x.softmax(1)
        logits = x / self.temperature
        if self.tree:
            return self.tree.softmax(logits.reshape(BATCH, x.size)).reshape(*x.shape)
        if self.groups == 1:
            return logits.flatten().softmax(1).reshape(*x.shape)
        return logits.reshape(BATCH, self.groups, x.size // self.groups, 1).softmax(2).reshape(*x.shape)

    def absolute(self, output: Array) -> Array:
        """One sample's probabilities, no longer conditional on their parents."""
        flat = output.reshape(1, -1)
        return (value_of(self.tree.absolute(constant(flat))) if self.tree else flat).ravel()
