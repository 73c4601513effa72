"""The fully connected layer."""

from dusknet.graph.activations import LOGISTIC, Activation
from dusknet.graph.tensor import Tensor
from dusknet.layers import blocks
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.values import Count


@layer("connected", "conn")
class Connected(Layer):
    """Every output is a weighted sum of the whole input. It fixes the size of the network's input."""

    output: Count = 1
    batch_normalize: bool = False
    activation: Activation = LOGISTIC

    takes_flat = True
    sized_weights = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return self.activation(blocks.dense(net, x.size, self.output, normalize=self.batch_normalize)(x))
