"""Passes: functions from a graph to an equivalent graph. A graph is the list of its outputs.

Whatever no output needs is thereby not in the graph, so dead ops need no pass.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from dusknet.graph import ops
from dusknet.graph.activations import Activation
from dusknet.graph.ops import Array
from dusknet.graph.tensor import Tensor, constant, toposort

Graph = Sequence[Tensor]
Rule = Callable[[Tensor], Tensor]


def rewrite(graph: Graph, rule: Rule) -> list[Tensor]:
    """Rebuilds the graph from its inputs on, putting `rule(tensor)` in the place of each tensor."""
    rebuilt: dict[Tensor, Tensor] = {}
    for old in toposort(graph):
        copy = Tensor(old.op, *(rebuilt[x] for x in old.inputs), shape=old.shape)
        copy.layer = old.layer
        rebuilt[old] = rule(copy)
        attribute(rebuilt[old], old.layer)
    return [rebuilt[output] for output in graph]


def rewrite_some(graph: Graph, rules: Mapping[Tensor, Rule]) -> Graph:
    """Like `rewrite`, with a rule for each of some tensors that were chosen beforehand."""
    if not rules:
        return graph
    originals = iter(toposort(graph))
    return rewrite(graph, lambda x: rule(x) if (rule := rules.get(next(originals))) else x)


def attribute(tensor: Tensor, layer: int | None) -> None:
    """Counts the tensor, and those before it that belong to no layer yet, as the work of `layer`."""
    pending = [] if layer is None else [tensor]
    while pending:
        tensor = pending.pop()
        if tensor.layer is None:
            tensor.layer = layer
            pending += tensor.inputs


def consumers(graph: Graph) -> dict[Tensor, list[Tensor]]:
    """The tensors that read each tensor."""
    readers = defaultdict(list)
    for tensor in toposort(graph):
        for source in tensor.inputs:
            readers[source].append(tensor)
    return readers


def input_names(graph: Graph) -> list[str]:
    return [x.op.name for x in toposort(graph) if isinstance(x.op, ops.Input)]


def expand_activations(graph: Graph, keep: Container[str] = ()) -> list[Tensor]:
    """Replaces each activation by its formula, unless its name is in `keep`."""
    return rewrite(graph, lambda x: _expanded(x, keep))


def _expanded(x: Tensor, keep: Container[str]) -> Tensor:
    return x.op.formula(*x.inputs) if isinstance(x.op, Activation) and x.op.name not in keep else x


def _without_batch_norm(norm: Tensor) -> Tensor:
    """Moves a batch norm into the convolution before it, or else makes it a multiply and an add."""
    x, scale, shift, mean, variance = norm.inputs
    gain = scale / (variance + ops.NORM_EPSILON).sqrt()
    # A convolution of an earlier layer may have other readers, and would be computed twice.
    if isinstance(x.op, ops.Conv) and x.layer == norm.layer:
        source, weight, bias = x.inputs
        scaled = weight * gain.reshape(x.channels, 1, 1, 1)
        return Tensor(x.op, source, scaled, (bias - mean) * gain + shift)
    per_channel = (1, x.channels, 1, 1)
    return x * gain.reshape(*per_channel) + (shift - mean * gain).reshape(*per_channel)


def merge_convolutions(graph: Graph) -> list[Tensor]:
    """Merges a linear convolution with the 1x1 convolution after it, where the merged one is less arithmetic."""
    seconds = [x for x in toposort(graph) if x.op == ops.POINTWISE and isinstance(x.inputs[0].op, ops.Conv)]
    readers = consumers(graph) if seconds else {}

    def rule(second: Tensor) -> Tensor:
        first, mixing, shift = second.inputs
        if not isinstance(first.op, ops.Conv) or first.op.groups > 1:
            return second
        source, weight, bias = first.inputs
        if weight.varies or mixing.varies:
            return second

        def mixed(array: Tensor) -> Tensor:
            product = mixing.reshape(second.channels, first.channels) @ array.reshape(first.channels, array.size)
            return product.reshape(second.channels, *array.shape[1:])

        merged = Tensor(first.op, source, mixed(weight), mixed(bias) + shift)
        return merged if flops_of(merged) < flops_of(first) + flops_of(second) else second

    chosen = (x for x in seconds if len(readers[x.inputs[0]]) == 1 and x.inputs[0] not in graph)
    return list(rewrite_some(graph, dict.fromkeys(chosen, rule)))


def fold_constants(graph: Graph) -> list[Tensor]:
    """Computes now whatever depends on constants alone."""

    def rule(x: Tensor) -> Tensor:
        values = [source.op.value for source in x.inputs if isinstance(source.op, ops.Constant)]
        return constant(x.op.reference(*values)) if values and len(values) == len(x.inputs) else x

    return rewrite(graph, rule)


def for_inference(graph: Graph, parameters: Mapping[str, Array], keep: Container[str] = ()) -> list[Tensor]:
    """The passes that every inference engine starts with. `keep` names the activations that it has primitives for.

    The parameters become constants. They are neither copied nor changed.
    """

    def rule(x: Tensor) -> Tensor:
        if isinstance(x.op, ops.Parameter):
            return constant(parameters[x.op.name])
        return _without_batch_norm(x) if x.op == ops.BatchNorm(training=False) else _expanded(x, keep)

    return merge_convolutions(rewrite(graph, rule))


def flops_of(x: Tensor) -> int:
    """The multiplications and additions that define a convolution or a matrix product, for one sample."""
    if not (x.varies and isinstance(x.op, ops.Conv | ops.MatMul)):
        return 0
    depth = x.inputs[1].size if isinstance(x.op, ops.Conv) else x.inputs[0].shape[-1]
    return 2 * depth * abs(math.prod(x.shape))


def flops_by_layer(graph: Graph) -> Counter[int]:
    flops = Counter[int]()
    for x in toposort(graph):
        flops[x.layer or 0] += flops_of(x)
    return flops


class Partition(NamedTuple):
    """A part of a graph, whose inputs and outputs have names."""

    graph: Graph
    reads: list[str]
    writes: list[str]
    chosen: bool
    """Whether its ops are those that `partition` was asked to choose."""


def partition(graph: Graph, choose: Callable[[Tensor], bool]) -> tuple[list[Partition], list[str]]:
    """Cuts a graph into the fewest partitions, of chosen ops and of others in turn. Also gives its outputs' names."""
    levels: dict[Tensor, int] = {}  # odd for the chosen
    for x in toposort(graph):
        if x.inputs:
            level = max(levels.get(source, 0) for source in x.inputs)
            levels[x] = level + (level % 2 != choose(x))
    crossing = {*graph, *(source for x in levels for source in x.inputs if levels.get(source) != levels[x])}

    def name(x: Tensor) -> str:
        return x.op.name if isinstance(x.op, ops.Input | ops.Parameter) else f"value{x.serial}"

    def extract(level: int) -> Partition:
        members, copies, reads = [x for x in levels if levels[x] == level], dict[Tensor, Tensor](), dict[str, Tensor]()
        for x in members:
            for source in x.inputs:
                if isinstance(source.op, ops.Constant):
                    copies[source] = source
                elif source not in copies:  # layers that share a parameter each have a tensor for it
                    copies[source] = reads.setdefault(name(source), Tensor(ops.Input(name(source)), shape=source.shape))
            copies[x] = Tensor(x.op, *(copies[source] for source in x.inputs), shape=x.shape)
            copies[x].layer = x.layer
        given = [x for x in members if x in crossing]
        return Partition([copies[x] for x in given], list(reads), list(map(name, given)), chosen=bool(level % 2))

    return [extract(level) for level in sorted(set(levels.values()))], list(map(name, graph))
