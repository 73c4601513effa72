"""A network as steps over memory: what the planner makes and a program runs."""

from typing import NamedTuple

from dusknet.engines.native.kernels.base import Bounds, Kernel
from dusknet.engines.native.schedule.memory import Address, Regions, View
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


class Pause(NamedTuple):
    """Where a run hands back its first outputs, and waits for the inputs that the later steps need."""

    operands: tuple[Address, ...] = ()
    layer: None = None


AnyStep = Step | NumpyStep | Pause


class Plan(NamedTuple):
    steps: list[AnyStep]
    regions: Regions
    arguments: list[Address]
    """The regions that the caller supplies for each run."""


class Call(NamedTuple):
    kernel: Kernel
    part: Bounds
    operands: list[Address]


class Stage(NamedTuple):
    """Tasks that may run in any order. Each is calls that one thread makes in turn."""

    steps: list[AnyStep]
    tasks: list[list[Call]]
    scratch: int

    @property
    def operands(self) -> list[Address]:
        """Every task has the same buffers."""
        users = self.tasks[0] if self.tasks else self.steps
        return [address for user in users for address in user.operands]
