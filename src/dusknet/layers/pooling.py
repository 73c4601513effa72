"""Max and average pooling."""

import numpy as np

from dusknet.graph import ops
from dusknet.graph.ops import ShapeError, Window, describe
from dusknet.graph.tensor import Tensor, constant, if_greater
from dusknet.layers.antialiasing import blur
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import OptionError, configurable, option
from dusknet.layers.values import Count, Natural


@configurable
class Pooling(Layer):
    """The window options of [maxpool] and [local_avgpool]."""

    stride: Count = 1
    stride_x: Count = option(like="stride")
    stride_y: Count = option(like="stride")
    size: Count = option(like="stride")
    padding: Natural | None = option(default=None, shown="size - 1")

    def window(self, stride: int, length: int) -> Window:
        """The window along an axis of `length` cells, checked to cover a real cell wherever it stands."""
        padding = self.size - 1 if self.padding is None else self.padding
        window = Window(self.size, stride, padding // 2, padding - padding // 2)
        if window.before >= self.size or (window.count(length) - 1) * stride - window.before >= length:
            raise OptionError(f"padding={padding} leaves windows with no real cell; lower it", "padding")
        return window


@layer("maxpool", "max")
class MaxPool(Pooling):
    """The largest cell of each window; the first of equal cells takes the gradient.

    `padding` counts both sides together, with the smaller half before. Its default rounds odd sizes up.
    `maxpool_depth` pools across channels instead: output g is the largest of g, g + `out_channels`...
    `antialiasing` pools at stride 1 and then strides a blur: 3x3 for 1, 2x2 for 2.
    `maxpool_zero_nonmax` keeps a cell only where it is the largest of its window.
    """

    maxpool_depth: bool = False
    out_channels: Count = 1
    antialiasing: Natural = 0
    maxpool_zero_nonmax: bool = False

    def build(self, x: Tensor, net: Builder) -> Tensor:
        y = self._across_channels(x) if self.maxpool_depth else self._across_cells(x)
        return blur(y, self.antialiasing, self.stride_y, self.stride_x) if self.antialiasing else y

    def _across_cells(self, x: Tensor) -> Tensor:
        down, across = (1, 1) if self.antialiasing else (self.stride_y, self.stride_x)
        y = Tensor(ops.MaxPool(self.window(down, x.shape[2]), self.window(across, x.shape[3])), x)
        if not self.maxpool_zero_nonmax:
            return y
        if y.shape != x.shape:
            sizes = f"{describe(x.shape)} becomes {describe(y.shape)}"
            raise ShapeError(f"maxpool_zero_nonmax needs an output as large as the input, but {sizes}")
        return if_greater(y, x, 0, y)

    def _across_channels(self, x: Tensor) -> Tensor:
        if self.out_channels > x.channels:
            raise OptionError(f"out_channels is more than the input's {x.channels}", "out_channels")
        return x.max(1) if self.out_channels == 1 else Tensor(ops.DepthMax(self.out_channels), x)


@layer("local_avgpool", "local_avg")
class LocalAveragePool(Pooling):
    """The mean of each window's real cells. The windows are those of [maxpool]."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        windows = self.window(self.stride_y, x.shape[2]), self.window(self.stride_x, x.shape[3])
        box = np.ones((self.size, self.size))
        real_cells = constant(np.ones((1, 1, *x.shape[2:]))).filter(box, *windows)
        return x.filter(box, *windows) / real_cells


@layer("avgpool", "avg")
class GlobalAveragePool(Layer):
    """The mean of each whole channel."""

    def build(self, x: Tensor, net: Builder) -> Tensor:
        return x.mean(2, 3)
