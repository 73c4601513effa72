"""Space to depth and its inverse, in Darknet's element orders."""

from dusknet.graph.ops import BATCH, ShapeError, describe
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.values import Count


@layer("reorg3d")
class Reorg3d(Layer):
    """Space to depth: the cell at (dy, dx) of a block goes to channel (dy * stride + dx) * channels + c.

    `reverse` trades channels for cells, but in an order that does not undo it.
    """

    stride: Count = 1
    reverse: bool = False

    def build(self, x: Tensor, net: Builder) -> Tensor:
        s = self.stride
        if not self.reverse:
            return _space_to_depth(x, s)
        wide = _viewed_wide(x, s)
        return _depth_to_space(wide, s).reshape(*wide.shape)


@layer("reorg")
class Reorg(Reorg3d):
    """YOLOv2's passthrough: the shape of [reorg3d], in the scrambled order that its models were trained with.

    `reverse` is plain depth to space.
    """

    def build(self, x: Tensor, net: Builder) -> Tensor:
        s = self.stride
        if self.reverse:
            return _depth_to_space(x, s)
        return _space_to_depth(_viewed_wide(x, s), s).reshape(*_space_to_depth(x, s).shape)


def _viewed_wide(x: Tensor, s: int) -> Tensor:
    """A map's memory read as s² times fewer channels, each s times as wide and as high."""
    _, channels, height, width = x.shape
    if channels % (s * s):
        raise ShapeError(f"stride={s} needs channels in multiples of {s * s}, not {describe(x.shape)}")
    return x.reshape(BATCH, channels // (s * s), height * s, width * s)


def _space_to_depth(x: Tensor, s: int) -> Tensor:
    _, channels, height, width = x.shape
    if height % s or width % s:
        raise ShapeError(f"stride={s} does not divide a {width}x{height} map")
    blocks = x.reshape(BATCH, channels, height // s, s, width // s, s)
    return blocks.transpose(0, 3, 5, 1, 2, 4).reshape(BATCH, channels * s * s, height // s, width // s)


def _depth_to_space(x: Tensor, s: int) -> Tensor:
    shape = _viewed_wide(x, s).shape
    return x.reshape(BATCH, s, s, shape[1], *x.shape[2:]).transpose(0, 3, 4, 1, 5, 2).reshape(*shape)
