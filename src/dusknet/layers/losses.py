"""Sections that only say how to train. They have no output, and the next layer sees their input."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import configurable


@configurable
class Loss(Layer):
    """A section that only defines a loss, and passes its input on."""

    takes_flat = True
    has_output = False

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return x


@layer("cost")
class Cost(Loss):
    """A loss on the difference from the truth. It has no output."""

    training: ClassVar[Mapping[str, Any]] = {"type": "sse", "scale": 1.0, "ratio": 0.0}


@layer("contrastive")
class Contrastive(Loss):
    """A loss that draws the embeddings of one object together. It has no output."""

    training: ClassVar[Mapping[str, Any]] = {
        "classes": 1000,
        "yolo_layer": 0,
        "temperature": 1.0,
        "cls_normalizer": 1.0,
        "max_delta": float("inf"),
        "contrastive_neg_max": 3,
    }
