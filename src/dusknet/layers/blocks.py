"""The weighted pieces that several layers are made of. Each declares its arrays in file order."""

import math
from collections.abc import Callable

from dusknet.graph import ops
from dusknet.graph.ops import Window
from dusknet.graph.tensor import Tensor, if_greater, zeros
from dusknet.layers.base import Builder
from dusknet.layers.options import OptionError

Block = Callable[[Tensor], Tensor]


def init_bound(fan_in: int) -> float:
    """The bound of the uniform distribution from which Darknet draws a new layer's weights."""
    return math.sqrt(2 / fan_in)


def batch_norm(net: Builder, bias: Tensor, prefix: str = "", owner: int | None = None) -> Block:
    """Batch norm, whose scale, mean and variance this declares. The layer's own bias is the shift."""
    optional = net.setting("dontloadscales")
    scale, mean, variance = (
        net.parameter(prefix + name, bias.shape, owner=owner, centre=start, learned=learned, optional=optional)
        for name, start, learned in (("scale", 1, True), ("mean", 0, False), ("variance", 1, False))
    )
    return lambda x: Tensor(ops.BatchNorm(net.training), x, scale, bias, mean, variance)


def biased(conv: ops.Conv, weight: Tensor, bias: Tensor, norm: Block | None) -> Block:
    """A convolution followed by batch norm, which adds the bias itself, or else by the bias."""
    if norm is None:
        return lambda x: Tensor(conv, x, weight, bias)
    return lambda x: norm(Tensor(conv, x, weight, zeros(*bias.shape)))


def convolution(
    net: Builder,
    conv: ops.Conv,
    channels: int,
    filters: int,
    *,
    normalize: bool,
    prefix: str = "",
    owner: int | None = None,
    flipped: bool = False,
    binary: bool = False,
    xnor: bool = False,
) -> Block:
    """A convolution with its bias or batch norm. Its arrays are the layer `owner`'s, if that is given."""
    if channels % conv.groups or filters % conv.groups:
        problem = f"groups={conv.groups} must divide the {channels} input channels and the {filters} filters"
        raise OptionError(problem, "groups")
    shape = (filters, channels // conv.groups, conv.rows.size, conv.columns.size)
    bias = net.parameter(prefix + "bias", (filters,), owner=owner)
    norm = batch_norm(net, bias, prefix, owner) if normalize else None
    weight = net.parameter(
        prefix + "weight",
        shape,
        owner=owner,
        spread=init_bound(math.prod(shape[1:])),
        decay=True,
        transposed="always" if flipped else "never",
    )
    if binary or xnor:
        signs = if_greater(weight, 0, 1, -1)
        weight = _straight_through(net, signs * weight.abs().mean(1, 2, 3), weight)
    block = biased(conv, weight, bias, norm)
    if xnor:
        return lambda x: block(_straight_through(net, if_greater(0, x, -1, 1), x.clip(-1, 1)))
    return block


def dense(net: Builder, inputs: int, outputs: int, *, normalize: bool, prefix: str = "") -> Block:
    """A fully connected block, as a 1x1 convolution of the flattened input."""
    bias = net.parameter(prefix + "bias", (outputs,))
    weight = net.parameter(
        prefix + "weight",
        (outputs, inputs),
        spread=init_bound(inputs),
        decay=True,
        transposed="in old files",
    )
    norm = batch_norm(net, bias, prefix) if normalize else None
    block = biased(ops.Conv(Window(1), Window(1)), weight.reshape(outputs, inputs, 1, 1), bias, norm)
    return lambda x: block(x.flatten())


def _straight_through(net: Builder, value: Tensor, surrogate: Tensor) -> Tensor:
    """`value`, with the gradient of `surrogate` in training: the straight-through estimator."""
    return Tensor(ops.StraightThrough(), value, surrogate) if net.training else value
