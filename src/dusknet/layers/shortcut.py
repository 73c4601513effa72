"""Residual connections, with optional learned weights."""

from typing import Literal

import numpy as np

from dusknet.graph.activations import LINEAR, Activation
from dusknet.graph.ops import Shape, ShapeError, describe
from dusknet.graph.tensor import Tensor, constant
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import option
from dusknet.layers.values import LayerRef


@layer("shortcut")
class Shortcut(Layer):
    """Adds earlier layers to the previous one, in its shape, optionally with learned weights.

    A source's extra channels are dropped and its missing ones count as zero. If one map is r times as
    wide as the other, only every r-th cell of the larger takes part.

    There is a weight for each input (`per_feature`) or for each of its channels (`per_channel`), the
    previous layer's first. Normalised, a weight w counts u / (sum of u + 0.0001), where u is
    max(w, 0.001) for `relu` and exp(w - max w) for `softmax` (Tan et al., "EfficientDet").
    `alpha` and `beta`, from pjreddie's Darknet, scale the previous layer and the sources where they meet.
    """

    sources: tuple[LayerRef, ...] = option("from")
    activation: Activation = LINEAR
    weights_type: Literal["none", "per_feature", "per_layer", "per_channel"] = "none"
    weights_normalization: Literal["none", "relu", "avg_relu", "softmax"] = "none"
    alpha: float = 1
    beta: float = 1

    def build(self, x: Tensor, net: Builder) -> Tensor:
        sources = [net.output(index) for index in self.sources]
        if self.alpha != 1:
            overlap = _aligned(constant(np.ones((1, *sources[0].shape[1:]))), x.shape)
            x = x * (1 + (self.alpha - 1) * overlap)
        terms = [x, *(_aligned(source, x.shape) * self.beta for source in sources)]
        if self.weights_type != "none":
            factors = self._factors(net, len(terms), x.channels)
            terms = [term * factors.slice(0, i, i + 1) for i, term in enumerate(terms)]
        return self.activation(sum(terms[1:], terms[0]))

    def _factors(self, net: Builder, count: int, channels: int) -> Tensor:
        """The learned weight of each of `count` inputs, after any normalisation."""
        width = channels if self.weights_type == "per_channel" else 1
        weight = net.parameter("weight", (count, width), centre=1).reshape(count, width, 1, 1)
        if self.weights_normalization == "none":
            return weight
        softmax = self.weights_normalization == "softmax"
        share = (weight - weight.max(0)).exp() if softmax else weight.maximum(0.001)
        return share / (share.sum(0) + 1e-4)


def _aligned(source: Tensor, shape: Shape) -> Tensor:
    """The source's contribution to a map of `shape`."""
    step, spacing = max(1, source.shape[3] // shape[3]), max(1, shape[3] // source.shape[3])
    part = source.slice(1, 0, min(source.channels, shape[1]))
    for axis in (2, 3):
        last = min(source.shape[axis], shape[axis]) - 1
        if last * step >= source.shape[axis] or last * spacing >= shape[axis]:
            raise ShapeError(f"cannot add {describe(source.shape)} to {describe(shape)}")
        part = part.slice(axis, 0, last * step + 1, step)
    part = part.spread(spacing)
    part = part.slice(2, 0, min(part.shape[2], shape[2]))
    return part.pad(*((0, wanted - size) for size, wanted in zip(part.shape[1:], shape[1:], strict=True)))
