"""Dropout and DropBlock."""

from collections.abc import Mapping
from typing import Any, ClassVar

from dusknet.graph import ops
from dusknet.graph.ops import Window
from dusknet.graph.tensor import Tensor, if_greater
from dusknet.layers.base import Builder, Layer, layer
from dusknet.layers.options import OptionError


@layer("dropout")
class Dropout(Layer):
    """In training, zeroes values at random and scales the rest up to match. At inference it does nothing.

    `dropblock` zeroes squares, whose side is given in cells or as a share of the map (Ghiasi et al.).
    """

    training: ClassVar[Mapping[str, Any]] = {
        "probability": 0.2,
        "dropblock": False,
        "dropblock_size_abs": 7,
        "dropblock_size_rel": 0.0,
    }
    takes_flat = True

    def build(self, x: Tensor, net: Builder) -> Tensor:
        if not net.training:
            return x
        probability = net.setting("probability")
        if not 0 <= probability < 1:
            raise OptionError("probability must be at least 0 and below 1", "probability")
        draw = Tensor(ops.Random(), x)
        if not net.setting("dropblock"):
            return if_greater(probability, draw, 0, x / (1 - probability))
        limit = min(x.shape[2:])
        side = int(net.setting("dropblock_size_rel") * limit) or net.setting("dropblock_size_abs")
        side = max(1, min(side, limit))
        square = Window(side, 1, (side - 1) // 2, side // 2)
        kept = 1 - Tensor(ops.MaxPool(square, square), if_greater(probability / side**2, draw, 1, 0))
        return x * kept / kept.mean(1, 2, 3).maximum(1 / x.size)
