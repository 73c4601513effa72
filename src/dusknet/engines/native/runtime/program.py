"""A compiled plan, and the memory in which one run of it works."""

import functools
import itertools
import weakref
from collections.abc import Sequence

import numpy as np

from dusknet.engines.native.codegen.jit import address_of, function_of
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.base import ARENA, FLAGS, SCRATCH, Bounds, Kernel
from dusknet.engines.native.runtime.dispatcher import WORDS_PER_LINE
from dusknet.engines.native.runtime.thread_pool import Pool
from dusknet.engines.native.schedule.call_table import Schedule
from dusknet.engines.native.schedule.memory import allocate
from dusknet.engines.native.schedule.plan import NumpyStep, Pause, Plan, Step
from dusknet.graph.ops import Array

_MOST_EXTRA_ARENAS = 2**26
"""Floats."""
_function_of = functools.lru_cache(function_of)


class Program:
    """Never changes once made, so any number of workspaces can run it at once."""

    def __init__(self, plan: Plan, target: Target, threads: int) -> None:
        self.plan, self._threads, self._code = plan, threads, functools.partial(address_of, target=target)
        self.schedule = Schedule(plan.steps, target, threads)
        self.table = self.schedule.table(self._code)
        stages = self.schedule.stages
        rare = [i for i, stage in enumerate(stages) if not isinstance(stage.steps[0], Step)]
        cuts = sorted({0, len(stages), *rare, *(i + 1 for i in rare)})
        self.stretches = list(itertools.pairwise(cuts))
        self.runs_apart = not rare and 0 < (threads - 1) * self.schedule.arena <= _MOST_EXTRA_ARENAS
        """Whether each thread can take a sample of its own, which spares them all waiting for one another."""

    @functools.cached_property
    def table_apart(self) -> Array:
        return self.schedule.table_apart(self._code, self._threads)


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

    def run_apart(self, pool: Pool, samples: Sequence[Sequence[Array]]) -> None:
        """Takes arguments for as many samples as there are threads."""
        addresses, _ = self._memory_apart
        addresses[:, self._argument_regions] = [[argument.ctypes.data for argument in each] for each in samples]
        self._counters.fill(0)
        self.flags.fill(0)
        tables = (self._program.table_apart, self._counters, addresses)
        pool.run((*(table.ctypes.data for table in tables), addresses.shape[1], True, 0, 1))

    @functools.cached_property
    def _memory_apart(self) -> tuple[Array, list[Array]]:
        addresses, arenas = self._addresses.copy(), [allocate(len(self.memory[ARENA])) for _ in self.scratch[1:]]
        addresses[1:, ARENA] = [arena.ctypes.data for arena in arenas]
        return addresses, arenas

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
            pool.run((*self._job, False, first, last))
            return
        inputs = [
            x[0].array(self.memory[x[0].address.buffer.region]).reshape(x[1]) if isinstance(x, tuple) else x
            for x in step.inputs
        ]
        destination = step.output.array(self.memory[ARENA])
        with np.errstate(all="ignore"):
            destination[...] = step.op.reference(*inputs).reshape(destination.shape)


def run_now(kernel: Kernel, part: Bounds, *operands: Array) -> None:
    """On the calling thread, outside any plan."""
    arrays = (allocate(kernel.scratch), *operands)  # each is a region
    regions = np.array([array.ctypes.data for array in arrays], np.int64)
    record = np.array([*part, *(word for region in range(1, len(arrays)) for word in (region, 0))], np.int64)
    _function_of(kernel)(record.ctypes.data, regions.ctypes.data)
