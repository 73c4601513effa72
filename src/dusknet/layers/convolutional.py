"""Convolution and transposed convolution."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from dusknet.graph import ops
from dusknet.graph.activations import LOGISTIC, Activation
from dusknet.graph.ops import Window
from dusknet.graph.tensor import Tensor
from dusknet.layers import blocks
from dusknet.layers.antialiasing import blur
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import OptionError, configurable, option
from dusknet.layers.values import Count, LayerRef, Natural


@configurable
class Windowed(Layer):
    """The options of every layer that convolves."""

    size: Count = 1
    stride: Count = 1
    pad: bool = False
    padding: Natural = 0
    batch_normalize: bool = False

    @property
    def margin(self) -> int:
        """The padding on each side, before dilation."""
        return self.size // 2 if self.pad else self.padding

    def window(self, stride: int, dilation: int) -> Window:
        dilation = dilation if self.size > 1 else 1
        return Window(self.size, stride, self.margin * dilation, self.margin * dilation, dilation)


@layer("convolutional", "conv")
class Convolutional(Windowed):
    """Convolution, then batch norm or a bias, then the activation.

    `pad=1` means `padding=size//2`, and the padding grows with `dilation`. `share_index` uses another
    convolution's arrays instead of storing any. `antialiasing` runs the layer at stride 1 and then
    strides a blur: 3x3 for 1, 2x2 for 2. `binary` makes each filter plus or minus its mean magnitude;
    `xnor` also makes the inputs plus or minus 1. `flipped` weights are stored filters last. `coordconv`
    overwrites the first three channels with x, y and the radius. `cbn` is batch norm.
    """

    filters: Count = 1
    stride_x: Count = option(like="stride", lenient=True)
    stride_y: Count = option(like="stride", lenient=True)
    dilation: Count = 1
    groups: Count = option(default=1, lenient=True)
    activation: Activation = LOGISTIC
    antialiasing: Natural = 0
    share_index: LayerRef | None = None
    binary: bool = False
    xnor: bool = False
    flipped: bool = False
    coordconv: bool = False
    cbn: bool = False

    training: ClassVar[Mapping[str, Any]] = {"assisted_excitation": 0, "grad_centr": False, "reverse": 0.0}
    # The keys from angle on only tie filters together during Darknet's training; the saved weights are plain.
    inert = ("bin_output", "dot", "angle", "sway", "rotate", "stretch", "stretch_sway")

    def build(self, x: Tensor, net: Builder) -> Tensor:
        strides = (1, 1) if self.antialiasing else (self.stride_y, self.stride_x)
        rows, columns = (self.window(stride, self.dilation) for stride in strides)
        convolve = blocks.convolution(
            net,
            ops.Conv(rows, columns, 1 if self.xnor else self.groups),
            x.channels,
            self.filters,
            normalize=self.batch_normalize or self.cbn,
            owner=self._owner(net),
            flipped=self.flipped,
            binary=self.binary,
            xnor=self.xnor,
        )
        y = self.activation(convolve(x))
        if self.antialiasing:
            y = blur(y, self.antialiasing, self.stride_y, self.stride_x)
        return _with_coordinates(y) if self.coordconv else y

    def _owner(self, net: Builder) -> int | None:
        """The layer whose arrays this one shares, at the end of any chain of `share_index`."""
        if self.share_index is None:
            return None
        other = net.layers[self.share_index]
        if not isinstance(other, Convolutional):
            raise OptionError(f"layer {self.share_index} is not a convolution", "share_index")
        return self.share_index if other.share_index is None else other._owner(net)


def _with_coordinates(x: Tensor) -> Tensor:
    """The map with its first three channels replaced by each cell's x, y and radius (CoordConv)."""
    _, channels, height, width = x.shape
    across, down = np.meshgrid(2 * np.arange(width) / width - 1, 2 * np.arange(height) / height - 1)
    coordinates = np.zeros((1, channels, height, width))
    coordinates[0, :3] = [across, down, np.hypot(across, down)][:channels]
    return x * (np.arange(channels) >= 3).reshape(1, channels, 1, 1) + coordinates


@layer("deconvolutional", "deconv")
class Deconvolutional(Windowed):
    """Transposed convolution, from pjreddie's Darknet. The output is `(n - 1) * stride + size - 2 * padding`."""

    filters: Count = 1
    activation: Activation = LOGISTIC

    def build(self, x: Tensor, net: Builder) -> Tensor:
        bias = net.parameter("bias", (self.filters,))
        norm = blocks.batch_norm(net, bias) if self.batch_normalize else None
        shape = (x.channels, self.filters, self.size, self.size)
        spread = blocks.init_bound(x.channels * self.size**2)
        weight = net.parameter("weight", shape, spread=spread, decay=True)

        backwards = np.arange(self.size)[::-1]
        flipped = weight.transpose(1, 0, 2, 3).gather(2, backwards).gather(3, backwards)
        dilated = x.spread(self.stride)
        cut = max(0, self.margin - self.size + 1)
        for axis in (2, 3):
            dilated = dilated.slice(axis, cut, dilated.shape[axis] - self.stride + 1 - cut)
        margin = self.size - 1 - self.margin + cut
        window = Window(self.size, 1, margin, margin)
        return self.activation(blocks.biased(ops.Conv(window, window), flipped, bias, norm)(dilated))
