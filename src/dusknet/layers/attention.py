"""Layers that multiply one layer's output by another's."""

from dusknet.graph.activations import LINEAR, Activation
from dusknet.graph.ops import BATCH, ShapeError, describe
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import option
from dusknet.layers.values import LayerRef


@layer("sam")
class SpatialAttention(Layer):
    """Gates the previous layer's output with an earlier layer's, cell by cell. It has no sigmoid of its own."""

    source: LayerRef = option("from")
    activation: Activation = LINEAR

    def build(self, x: Tensor, net: Builder) -> Tensor:
        gate = net.output(self.source, shape=x.shape)
        return self.activation(x * gate)


@layer("scale_channels")
class ScaleChannels(Layer):
    """Scales an earlier layer by the previous one, which has a value per channel (per cell with `scale_wh`)."""

    source: LayerRef = option("from")
    scale_wh: bool = False
    activation: Activation = LINEAR

    def build(self, x: Tensor, net: Builder) -> Tensor:
        scaled = net.output(self.source)
        needed = (BATCH, 1, *scaled.shape[2:]) if self.scale_wh else (BATCH, scaled.channels, 1, 1)
        if x.shape != needed:
            raise ShapeError(f"the previous layer gives {describe(x.shape)} where {describe(needed)} is needed")
        return self.activation(scaled * x)
