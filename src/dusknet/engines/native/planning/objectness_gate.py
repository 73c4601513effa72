"""Spares a detection head the cells that hold no object, which are nearly all.

The head's objectness is computed on its own first. Its output is then a choice between zeros and the real values,
and a convolution skips its products where its formula will not choose them.
"""

import functools
from collections.abc import Sequence

import numpy as np

from dusknet.engines.base import THRESHOLD
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Array, Window
from dusknet.graph.passes import Graph, Rule, consumers, rewrite_some
from dusknet.graph.tensor import Tensor, if_greater

KEEP_ALL = -1.0
"""A threshold at which even objectness is not computed on its own."""

_MARGIN = 1.1
"""The two computations of objectness may round differently, in 16 bits above all."""
_FEWEST_FIELDS = 16
"""With fewer channels for each anchor, little would be saved."""


def sieve(graph: Graph, objectness: Sequence[Sequence[int]]) -> Graph:
    """`objectness` has those channels for each of the first outputs, or none."""
    readers, threshold = consumers(graph), Tensor(ops.Input(THRESHOLD), shape=(BATCH, 1, 1, 1))
    rules: dict[Tensor, Rule] = {
        output: functools.partial(_sieved, np.array(channels), threshold)
        for output, channels in zip(graph, objectness, strict=False)
        if channels and output.channels >= _FEWEST_FIELDS * len(channels) and not readers[output]
    }
    return rewrite_some(graph, rules)


def _sieved(channels: Array, threshold: Tensor, head: Tensor) -> Tensor:
    copies: dict[Tensor, Tensor | None] = {}
    if (gates := _only(channels, head, copies)) is None:
        return head
    for copy in copies.values():
        if copy is not None and isinstance(copy.op, ops.Conv):
            gates += copy * 0  # an overflow becomes NaN, which passes, so that it is reported
    passes = if_greater(threshold, gates * _MARGIN, 0, 1)
    return if_greater(0.5, if_greater(0, threshold, 1, passes).max(1), 0, head)


def _only(channels: Array, x: Tensor, copies: dict[Tensor, Tensor | None]) -> Tensor | None:
    """Those channels without the others, if `x` is a formula of a 1x1 convolution."""
    if x in copies:
        return copies[x]
    copy = None
    if not x.varies:
        copy = x.gather(1, channels) if len(x.shape) == 4 and x.channels > 1 else x
    elif x.op == ops.Conv(Window(1), Window(1)):
        source, weight, bias = x.inputs
        copy = Tensor(x.op, source, weight.gather(0, channels), bias.gather(0, channels))
    elif isinstance(x.op, ops.Elementwise):
        inputs = [copied for source in x.inputs if (copied := _only(channels, source, copies)) is not None]
        copy = Tensor(x.op, *inputs) if len(inputs) == len(x.inputs) else None
    return copies.setdefault(x, copy)
