"""Layers that are one small formula."""

from dusknet.graph import ops
from dusknet.graph.activations import LINEAR, LOGISTIC, Activation
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.values import Count


@layer("activation")
class Activate(Layer):
    """An activation on its own."""

    activation: Activation = LINEAR

    takes_flat = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return self.activation(x)


@layer("logistic")
class Logistic(Layer):
    """The logistic function of every value, from pjreddie's Darknet."""

    takes_flat = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return LOGISTIC(x)


@layer("empty", "silence")
class Empty(Layer):
    """Passes its input on. It keeps layer numbers in place when a layer is taken out."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return x


@layer("implicit")
class Implicit(Layer):
    """Ignores its input and gives learned values, which start in `mean` ± `std` (Wang et al., "YOLOR")."""

    filters: Count = 128
    atoms: Count = 1
    mean: float = 0
    std: float = 0.2

    takes_flat = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        shape = (1, self.filters, self.atoms, 1)
        value = net.parameter("weight", shape, centre=self.mean, spread=self.std, decay=True)
        return Tensor(ops.Repeat(), value, net.input)
