"""The records of a plan, which is steps over buffers, and of its schedule, which is stages of calls."""

from collections.abc import Sequence
from typing import NamedTuple

from dusknet.engines.native.kernels import Bounds, Kernel
from dusknet.engines.native.schedule.memory import Address, MapView, Regions
from dusknet.engines.native.tuning.problem import Config, Problem
from dusknet.graph.ops import Array, Op, Shape


class Step(NamedTuple):
    """A kernel with its operands."""

    kernel: Kernel
    operands: list[Address]
    layer: int | None = None
    choice: tuple[Problem, Config] | None = None
    """The choice of kernel that the step belongs to, for tuning and for printing."""

    @property
    def label(self) -> str:
        return self.kernel.label


class NumpyStep(NamedTuple):
    """A rare op that has no kernel. Its NumPy reference runs between the compiled steps."""

    op: Op
    inputs: list[tuple[MapView, Shape] | Array]
    output: MapView
    layer: int | None
    choice: None = None
    label: str = "numpy"

    @property
    def operands(self) -> list[Address]:
        return [self.output.address, *(x[0].address for x in self.inputs if isinstance(x, tuple))]


class Pause(NamedTuple):
    """Where a run hands back its first outputs, and waits for the inputs that the later steps need."""

    operands: tuple[Address, ...] = ()
    layer: None = None
    choice: None = None
    label: str = "pause"


AnyStep = Step | NumpyStep | Pause


class Plan(NamedTuple):
    steps: list[AnyStep]
    regions: Regions
    arguments: list[Address]
    """The arrays that the caller supplies for each run: the inputs, then the outputs."""
    inputs: Sequence[str] = ()
    """The inputs' names."""


class Call(NamedTuple):
    """One call of a kernel, for a part of a step's work."""

    kernel: Kernel
    bounds: Bounds
    operands: list[Address]


class Stage(NamedTuple):
    """Tasks that may run in any order, followed by a barrier. A task is calls that one thread makes in turn."""

    steps: list[AnyStep]
    tasks: list[list[Call]]
    scratch_bytes: int

    @property
    def operands(self) -> list[Address]:
        """The addresses that the stage uses. All its tasks use the same buffers."""
        users = self.tasks[0] if self.tasks else self.steps
        return [address for user in users for address in user.operands]
