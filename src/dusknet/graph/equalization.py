"""Channel equalization, for engines that quantize all the channels of a pixel with one scale.

A channel that is far louder than the others would leave them few bits. Scaling a convolution's input channel down and
its weights up changes no result, and evens them out (Xiao et al., "SmoothQuant").
Loudness is estimated without data, by passing a few typical values of each channel through the graph.
"""

import functools

import numpy as np

from dusknet.graph import ops
from dusknet.graph.evaluate import value_of, weight_factors
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph, Rule, rewrite_some
from dusknet.graph.tensor import Tensor, toposort

_TYPICAL = np.array([-1.5, -0.5, 0.5, 1.5]).reshape(-1, 1, 1, 1) / 1.25**0.5
"""Values with mean 0 and variance 1. They lie along the batch axis, which every op treats alike."""
_LEAST_GAIN = 4
"""The factor by which a convolution's expected error must fall, to be worth a multiplication of its input."""


def equalize_channels(graph: Graph) -> Graph:
    """Rescales the uneven input channels of convolutions, in a graph that `for_inference` has made."""
    typical: dict[Tensor, Array] = {}
    rules: dict[Tensor, Rule] = {}
    with np.errstate(all="ignore"):
        for x in (x for x in toposort(graph) if x.varies):
            if not isinstance(x.op, ops.Conv):
                typical[x] = _propagate(x, [typical[each] if each.varies else value_of(each) for each in x.inputs])
                continue
            inputs, (weight, gain) = _centre(typical[x.inputs[0]])[..., 0, 0], weight_factors(x.inputs[1])
            squares = np.square(weight)
            mean, variance = _convolve(weight, inputs.mean(0)), _convolve(squares, inputs.var(0))
            values = (mean + _TYPICAL[..., 0, 0] * np.sqrt(variance)) * gain.ravel() + value_of(x.inputs[2])
            typical[x] = values[..., None, None]
            if x.op.groups == 1 and (scales := _scales(np.mean(inputs**2, 0), squares)) is not None:
                rules[x] = functools.partial(_scaled, scales.reshape(1, -1, 1, 1))
    return rewrite_some(graph, rules)


def _convolve(weight: Array, channels: Array) -> Array:
    """Each filter's result on a map that has these channels in every pixel."""
    groups = len(channels) // weight.shape[1]
    window = channels.astype(np.float32).repeat(weight[0, 0].size).reshape(groups, -1)
    return np.ravel(np.einsum("gfk,gk->gf", weight.reshape(groups, -1, window.shape[1]), window))


def _propagate(x: Tensor, inputs: list[Array]) -> Array:
    """The typical values of a tensor that is no convolution, from those of its inputs."""
    match x.op:
        case ops.Input():  # pictures have values from 0 to 1
            return np.broadcast_to(0.5 + 0.25 * _TYPICAL, (len(_TYPICAL), x.channels, 1, 1))
        case ops.MaxPool() | ops.Upsample() | ops.Gate():
            return inputs[0]
        case ops.Elementwise() | ops.Concat(axis=1) | ops.Slice(axis=1) | ops.DepthMax() if len(x.shape) == 4:
            return x.op.reference(*map(_centre, inputs))
    shapes = (ops.with_batch(source.shape, len(_TYPICAL)) for source in x.inputs)
    return x.op.reference(*map(np.broadcast_to, inputs, shapes))


def _centre(values: Array) -> Array:
    """The middle pixel of a map, which stands for all the others."""
    return values[:, :, values.shape[2] // 2, None, values.shape[3] // 2, None] if values.ndim == 4 else values


def _scales(power: Array, squares: Array) -> Array | None:
    """A power of two for each input channel, from its mean square and the filters' squared weights; None if not needed.

    The rounding error grows with the inputs' norm times the filters' norm, each filter relative to its own result.
    """
    per_result = np.nan_to_num(1 / _convolve(squares, power), posinf=0)
    weights = np.einsum("fk,f->k", squares.reshape(len(squares), -1), per_result).reshape(len(power), -1).mean(1, float)
    balanced = np.sqrt(power * weights)  # what both become at a channel's best scale
    if not power.sum() * weights.sum() > (_LEAST_GAIN * balanced.sum()) ** 2 > 0:
        return None
    # A channel that matters little moves only as far from the usual scale as it must, since its estimate may be wrong.
    most, usual = np.maximum(balanced, balanced.mean()), np.median(np.sqrt(weights / power)[balanced > 0])
    return np.asarray(np.exp2(np.round(np.log2(np.clip(usual, weights / most, most / power)) / 2)))


def _scaled(scales: Array, conv: Tensor) -> Tensor:
    x, weight, bias = conv.inputs
    return Tensor(conv.op, x * scales, weight / scales, bias)
