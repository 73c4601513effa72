"""A network as steps over memory: what the planner makes and a program runs."""

from typing import NamedTuple

from dusknet.engines.native.kernels.base import Kernel
from dusknet.engines.native.memory import Address, Regions, View
from dusknet.graph.ops import Array, Op, Shape


class Step(NamedTuple):
    kernel: Kernel
    operands: list[Address]
    layer: int | None = None


class NumpyStep(NamedTuple):
    """A rare op, run by its meaning between two stretches of compiled steps."""

    op: Op
    inputs: list[tuple[View, Shape] | Array]
    output: View
    layer: int | None

    @property
    def operands(self) -> list[Address]:
        return [self.output.address, *(x[0].address for x in self.inputs if isinstance(x, tuple))]


class Plan(NamedTuple):
    steps: list[Step | NumpyStep]
    regions: Regions
    arguments: list[Address]
    """The regions that the caller supplies for each run."""
