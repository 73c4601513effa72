"""A compiled plan, and the memory in which one run of it works."""

import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from dusknet.engines.native.compiler import address_of, function_of
from dusknet.engines.native.kernels.base import ARENA, FLAGS, SCRATCH, Kernel, Part
from dusknet.engines.native.memory import allocate
from dusknet.engines.native.plan import NumpyStep, Pause, Plan, Step
from dusknet.engines.native.runtime import WORDS_PER_LINE
from dusknet.engines.native.schedule import Schedule
from dusknet.engines.native.target import Target
from dusknet.engines.native.threads import Pool
from dusknet.graph.ops import Array


class Program:
    """Never changes once made, so any number of workspaces can run it at once."""

    def __init__(self, plan: Plan, target: Target, threads: int) -> None:
        self.plan = plan
        self.schedule = Schedule(plan.steps, target, threads)
        self.table = self.schedule.table(lambda kernel: address_of(kernel, target))
        stages = self.schedule.stages
        rare = [i for i, stage in enumerate(stages) if not isinstance(stage.steps[0], Step)]
        cuts = sorted({0, len(stages), *rare, *(i + 1 for i in rare)})
        self.stretches = list(itertools.pairwise(cuts))


class Workspace:
    def __init__(self, program: Program, threads: int) -> None:
        self._program = weakref.proxy(program)  # a workspace is dropped with its program
        schedule, regions = program.schedule, program.plan.regions
        self.flags = allocate(2)
        self.memory = {ARENA: allocate(schedule.arena), FLAGS: self.flags, **regions.constants}
        self.scratch = [allocate(schedule.scratch) for _ in range(threads)]
        self._counters = allocate(2 * len(schedule.stages) * (threads + 1) * WORDS_PER_LINE)
        self._addresses = np.zeros((threads, regions.count), np.int64)
        self._addresses[:, SCRATCH] = [scratch.ctypes.data for scratch in self.scratch]
        for region, memory in self.memory.items():
            self._addresses[:, region] = memory.ctypes.data
        self._argument_regions = np.array([address.buffer.region for address in program.plan.arguments])
        tables = (program.table, self._counters, self._addresses)
        self._job = (*(table.ctypes.data for table in tables), regions.count)

    def run(self, pool: Pool, arguments: Sequence[Array]) -> None:
        """Up to the end, or to the pause."""
        self.start(arguments)
        self.resume(pool)

    def start(self, arguments: Sequence[Array]) -> None:
        self.supply(arguments)
        self._counters.fill(0)
        self.flags.fill(0)
        self._stretches = iter(self._program.stretches)

    def supply(self, arguments: Sequence[Array]) -> None:
        """The arguments must be contiguous, of the planned sizes, and kept alive until the run ends."""
        self._addresses[:, self._argument_regions] = [argument.ctypes.data for argument in arguments]

    def resume(self, pool: Pool) -> None:
        for first, last in self._stretches:
            if isinstance(self._program.schedule.stages[first].steps[0], Pause):
                return
            self.run_stages(pool, first, last)

    def run_stages(self, pool: Pool, first: int, last: int) -> None:
        step = self._program.schedule.stages[first].steps[0]
        if not isinstance(step, NumpyStep):
            pool.run((*self._job, first, last))
            return
        inputs = [
            x[0].array(self.memory[x[0].address.buffer.region]).reshape(x[1]) if isinstance(x, tuple) else x
            for x in step.inputs
        ]
        destination = step.output.array(self.memory[ARENA])
        with np.errstate(all="ignore"):
            destination[...] = step.op.compute(*inputs).reshape(destination.shape)


def run_now(kernel: Kernel, part: Part, *operands: Array) -> None:
    """On the calling thread, outside any plan."""
    arrays = (allocate(kernel.scratch), *operands)  # each is a region
    regions = np.array([array.ctypes.data for array in arrays], np.int64)
    record = np.array([*part, *(word for region in range(1, len(arrays)) for word in (region, 0))], np.int64)
    function_of(kernel)(record.ctypes.data, regions.ctypes.data)
