"""Lowers `ops.Gate`, so that a detection head skips the cells that hold no object, which are nearly all.

The head's objectness channels are computed on their own first. The head's output is then masked to zeros where none of
them passes the threshold, and a direct convolution skips the GEMMs whose results its epilogue would mask.
"""

import functools

import numpy as np

from dusknet.graph import ops
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph, Rule, consumers, rewrite_some
from dusknet.graph.tensor import Tensor, if_greater

_MARGIN = 1.1
"""The two computations of objectness may round differently, in 16 bits above all."""
_FEWEST_FIELDS = 16
"""With fewer channels for each anchor, little would be saved."""


def lower_gates(graph: Graph) -> Graph:
    """Masks each gated head where it is computed, unless something else needs it whole, and removes the gates."""
    readers, rules = consumers(graph), dict[Tensor, Rule]()
    for gate in graph:
        if isinstance(gate.op, ops.Gate):
            (head, threshold), channels = gate.inputs, np.array(gate.op.channels)
            rules[gate] = lambda x: x.inputs[0]
            if readers[head] == [gate] and head not in graph and head.channels >= _FEWEST_FIELDS * len(channels):
                rules[head] = functools.partial(_masked, channels, threshold)
    return rewrite_some(graph, rules)


def _masked(channels: Array, threshold: Tensor, head: Tensor) -> Tensor:
    copies: dict[Tensor, Tensor | None] = {}
    if (objectness := _only(channels, head, copies)) is None:
        return head
    for copy in copies.values():
        if copy is not None and isinstance(copy.op, ops.Conv):
            objectness += copy * 0  # an overflow becomes NaN, which passes, so that it is reported
    passes = if_greater(threshold, objectness * _MARGIN, 0, 1)
    # At a negative threshold every cell passes, and this second mask skips the objectness convolution itself.
    return if_greater(0.5, if_greater(0, threshold, 1, passes).max(1), 0, head)


def _only(channels: Array, x: Tensor, copies: dict[Tensor, Tensor | None]) -> Tensor | None:
    """A graph for some channels of `x` alone, or None unless `x` is elementwise ops on a 1x1 convolution."""
    if x in copies:
        return copies[x]
    copy = None
    if not x.varies:
        copy = x.gather(1, channels) if len(x.shape) == 4 and x.channels > 1 else x
    elif x.op == ops.POINTWISE:
        source, weight, bias = x.inputs
        copy = Tensor(x.op, source, weight.gather(0, channels), bias.gather(0, channels))
    elif isinstance(x.op, ops.Elementwise):
        inputs = [copied for source in x.inputs if (copied := _only(channels, source, copies)) is not None]
        copy = Tensor(x.op, *inputs) if len(inputs) == len(x.inputs) else None
    return copies.setdefault(x, copy)
