"""What a Model asks of an engine."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph

Runnable = Callable[[Mapping[str, Array]], list[Array]]
"""From the graph's inputs, by name and of the right shapes, to new arrays for its outputs."""

THRESHOLD = "threshold"
"""The name of an input that may be left out. It has a value for each sample."""


class Engine(Protocol):
    def compile(self, graph: Graph, objectness: Sequence[Sequence[int]] = ()) -> Runnable:
        """`objectness` has those channels of each output that is a head.

        In a run that is given a THRESHOLD, a cell in which none of them passes it may come out as zeros.
        """


class Timing(NamedTuple):
    """Of kernels that run as one."""

    layers: list[int]
    kernels: list[str]
    seconds: float
