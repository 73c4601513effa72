"""Passes that move work to where the maps are smaller."""

from dusknet.graph import ops
from dusknet.graph.activations import ACTIVATIONS
from dusknet.graph.ops import Window
from dusknet.graph.passes import Graph, consumers, rewrite_some
from dusknet.graph.tensor import Tensor, toposort, zeros

_MONOTONIC = [ACTIVATIONS[name] for name in ("leaky", "relu", "relu6")]
_FEWEST_CHANNELS = 32
"""An upsampled map with fewer channels saves less arithmetic than one more map costs."""


def is_2x2_pool(x: Tensor) -> bool:
    """Whether a tensor is a 2x2 max pool at stride 2 that leaves no cell over."""
    if not isinstance(x.op, ops.MaxPool):
        return False
    plain = all(window._replace(after=0) == Window(2, 2) for window in (x.op.rows, x.op.columns))
    return plain and x.inputs[0].shape[2:] == (2 * x.shape[2], 2 * x.shape[3])


def pool_before_activating(graph: Graph) -> Graph:
    """Swaps a monotonic activation with the 2x2 max pool after it, so that the pool can fuse with the convolution."""
    readers = consumers(graph)

    def suits(pool: Tensor) -> bool:
        (x,) = pool.inputs
        return x.op in _MONOTONIC and len(readers[x]) == 1 and x not in graph

    def swap(pool: Tensor) -> Tensor:
        (activated,) = pool.inputs
        return Tensor(activated.op, Tensor(pool.op, *activated.inputs))

    return rewrite_some(graph, {x: swap for x in toposort(graph) if is_2x2_pool(x) and suits(x)})


def convolve_before_upsampling(graph: Graph) -> Graph:
    """Splits a 1x1 convolution of a route into a sum of two, so that the upsampled part is convolved while small."""

    def suits(x: Tensor) -> bool:
        if x.op != ops.POINTWISE or x.inputs[0].op != ops.Concat(1) or x.inputs[1].varies:
            return False
        parts = x.inputs[0].inputs
        upsampled = list(filter(_is_upsampled, parts))
        return len(parts) == 2 and len(upsampled) == 1 and upsampled[0].channels >= _FEWEST_CHANNELS

    def split(conv: Tensor) -> Tensor:
        joined, weight, bias = conv.inputs
        cut = joined.inputs[0].channels
        parts = zip(joined.inputs, (weight.slice(1, 0, cut), weight.slice(1, cut, joined.channels)), strict=True)
        (plain, plain_weight), (upsampled, small_weight) = sorted(parts, key=lambda part: _is_upsampled(part[0]))
        small = Tensor(conv.op, *upsampled.inputs, small_weight, zeros(conv.channels))
        return Tensor(upsampled.op, small) + Tensor(conv.op, plain, plain_weight, bias)

    return rewrite_some(graph, {x: split for x in toposort(graph) if suits(x)})


def _is_upsampled(x: Tensor) -> bool:
    return isinstance(x.op, ops.Upsample)
