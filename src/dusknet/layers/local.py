"""The locally connected layer."""

import numpy as np

from dusknet.graph.activations import LOGISTIC, Activation
from dusknet.graph.ops import BATCH, Sliding, Window
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.blocks import init_bound
from dusknet.layers.options import OptionError
from dusknet.layers.values import Count, Natural


@layer("local")
class LocallyConnected(Layer):
    """A convolution with other weights at every position, as in YOLOv1. `pad` counts pixels."""

    filters: Count = 1
    size: Count = 1
    stride: Count = 1
    pad: Natural = 0
    activation: Activation = LOGISTIC

    sized_weights = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if self.pad and self.size != 2 * self.pad + 1:
            raise OptionError(f"pad={self.pad} is in pixels, so it needs size={2 * self.pad + 1}", "pad")
        window = Window(self.size, self.stride, self.pad, self.pad)
        sliding = Sliding(window, window)
        _, _, height, width = sliding.shape(x.shape)
        cells, patch = height * width, x.channels * self.size**2
        bias = net.parameter("bias", (1, self.filters, height, width))
        weight = net.parameter("weight", (cells, self.filters, patch), spread=init_bound(patch), decay=True)

        # Numbering the elements from 1 leaves 0 for the padding.
        numbers = np.arange(1, x.size + 1).reshape(1, *x.shape[1:])
        seen = np.stack([tap[0] for _, _, tap in sliding.taps(numbers, 0)], 1).reshape(patch, cells)
        patches = x.reshape(BATCH, x.size).pad((1, 0)).gather(1, seen.ravel()).reshape(BATCH, patch, cells)
        products = weight @ patches.transpose(2, 1, 0)
        y = products.transpose(2, 1, 0).reshape(BATCH, self.filters, height, width)
        return self.activation(y + bias)
