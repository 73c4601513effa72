"""Local response, batch and L2 normalisation."""

from dusknet.graph.tensor import Tensor
from dusknet.layers import blocks
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.values import Count


@layer("normalization", "lrn")
class LocalResponseNormalization(Layer):
    """AlexNet's local response normalisation, with Darknet's own window: x * (kappa + alpha * S) ** -beta.

    For channel k, S sums the squares of the channels from k - (size - 1) // 2 to k + size // 2, less the
    square of channel size // 2. Darknet's running sum never takes that one in, so trained models expect
    it missing, though the base can then go negative. `alpha` is not divided by `size`.
    """

    size: Count = 5
    alpha: float = 1e-4
    beta: float = 0.75
    kappa: float = 1

    def build(self, x: Tensor, net: Builder) -> Tensor:
        half, channels = self.size // 2, x.channels
        before, after = (min(reach, channels - 1) for reach in ((self.size - 1) // 2, half))
        squares = (x * x).pad((before, after), (0, 0), (0, 0))
        first, *others = (squares.slice(1, k, k + channels) for k in range(before + after + 1))
        energy = sum(others, first)
        if half < channels:
            missed = x.slice(1, half, half + 1)
            energy -= missed * missed
        return x * (self.kappa + self.alpha * energy) ** -self.beta


@layer("batchnorm")
class BatchNorm(Layer):
    """Batch normalisation on its own: scale * (x - mean) / sqrt(variance + 0.00001) + bias."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return blocks.batch_norm(net, net.parameter("bias", (x.channels,)))(x)


@layer("l2norm")
class L2Norm(Layer):
    """Scales each cell's channels to length 1, from pjreddie's Darknet. A cell of zeros stays zero."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return x / (x * x).sum(1).maximum(1e-30).sqrt()
