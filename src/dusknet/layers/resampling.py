"""Layers that enlarge, shrink or crop a map."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from dusknet.graph.ops import ShapeError, Window, describe
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import OptionError
from dusknet.layers.values import Count


@layer("upsample")
class Upsample(Layer):
    """Repeats each cell, times `scale`. A negative stride sums blocks of cells instead."""

    stride: int = 2
    scale: float = 1

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if not 0 < abs(self.stride) <= 1000:
            raise OptionError("stride must be from -1000 to 1000, and not 0", "stride")
        if self.stride > 0:
            return x.upsample(self.stride) * self.scale
        block = Window(-self.stride, -self.stride)
        return x.filter(np.full((block.size, block.size), self.scale), block, block)


@layer("crop")
class Crop(Layer):
    """Takes the centre, and maps 0..1 to -1..1 unless `noadjust` is set."""

    crop_height: Count = 1
    crop_width: Count = 1
    noadjust: bool = False

    training: ClassVar[Mapping[str, Any]] = {
        "flip": False,
        "angle": 0.0,
        "saturation": 1.0,
        "exposure": 1.0,
        "shift": 0.0,
    }

    def build(self, x: Tensor, net: Builder) -> Tensor:
        top, left = (x.shape[2] - self.crop_height) // 2, (x.shape[3] - self.crop_width) // 2
        if min(top, left) < 0:
            raise ShapeError(f"cannot crop {self.crop_width}x{self.crop_height} from {describe(x.shape)}")
        centre = x.slice(2, top, top + self.crop_height).slice(3, left, left + self.crop_width)
        return centre if self.noadjust else 2 * centre - 1
