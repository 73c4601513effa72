"""A program, which is a plan compiled and scheduled; and a workspace, which is the memory for one run of it."""

import functools
import itertools
import time
import weakref
from collections.abc import Sequence

import numpy as np

from dusknet.engines.native.codegen import F32
from dusknet.engines.native.codegen.jit import address_of, function_of
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.kernels import Bounds, Kernel
from dusknet.engines.native.kernels.base import ARENA, FLAGS, SCRATCH, total_bytes
from dusknet.engines.native.runtime.dispatcher import COUNTER_STRIDE
from dusknet.engines.native.runtime.thread_pool import ThreadPool
from dusknet.engines.native.schedule.call_table import Schedule
from dusknet.engines.native.schedule.memory import allocate
from dusknet.engines.native.schedule.plan import NumpyStep, Pause, Plan, Step
from dusknet.engines.native.tuning.cost_model import CostModel
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array

_MOST_EXTRA_ARENA_BYTES = 256 << 20
"""The memory that batch-parallel runs may take for the arenas of the further threads."""


class Program:
    """A plan, scheduled and compiled. It never changes, so any number of workspaces can run it at once."""

    def __init__(self, plan: Plan, target: Target, threads: int, fuse_rows: bool = True, limit: float = np.inf) -> None:
        """`limit` is the most bytes that the arena may take."""
        self.plan, self._threads, self._code = plan, threads, functools.partial(address_of, target=target)
        self.schedule = schedule = Schedule(plan.steps, CostModel(target, threads), fuse_rows)
        if schedule.arena_bytes > limit:
            needed, most = (f"{size / 2**30:.0f} GB" for size in (schedule.arena_bytes, limit))
            raise DusknetError(f"the network's maps need {needed} of memory, and may have {most}; use a smaller size")
        self.table = schedule.table(self._code)
        in_python = [i for i, stage in enumerate(schedule.stages) if not isinstance(stage.steps[0], Step)]
        cuts = {0, len(schedule.stages), *in_python, *(i + 1 for i in in_python)}
        self.segments = list(itertools.pairwise(sorted(cuts)))
        """Ranges of stages, each of which is one native call, a NumPy step or a pause."""
        self.is_batch_parallel = not in_python and 0 < (threads - 1) * schedule.arena_bytes <= _MOST_EXTRA_ARENA_BYTES
        """Whether each thread can take a sample of its own, which needs no barriers."""

    @functools.cached_property
    def batch_parallel_table(self) -> Array:
        return self.schedule.batch_parallel_table(self._code, self._threads)


class Workspace:
    """The memory for one run of a program. Arguments must be contiguous, of the planned sizes, and outlive the run."""

    def __init__(self, program: Program, pool: ThreadPool) -> None:
        self._program, self._pool = weakref.proxy(program), pool  # a workspace is dropped with its program
        schedule, regions, threads = program.schedule, program.plan.regions, pool.threads
        self.flags = allocate(2, F32)
        self._memory = {ARENA: allocate(schedule.arena_bytes), FLAGS: self.flags, **regions.constants}
        self._scratch = [allocate(schedule.scratch_bytes) for _ in range(threads)]
        self._counters = allocate(len(schedule.stages) * (threads + 1) * COUNTER_STRIDE, np.dtype(np.int64))
        self._addresses = np.zeros((threads, regions.count), np.int64)
        self._addresses[:, SCRATCH] = [scratch.ctypes.data for scratch in self._scratch]
        for region, memory in self._memory.items():
            self._addresses[:, region] = memory.ctypes.data
        self._argument_regions = np.array([address.buffer.region for address in program.plan.arguments])
        self._job = (*(table.ctypes.data for table in (program.table, self._counters, self._addresses)), regions.count)

    def run(self, arguments: Sequence[Array]) -> None:
        """Runs the program up to its end, or to its pause."""
        self._reset()
        self.resume(arguments)

    def resume(self, arguments: Sequence[Array]) -> None:
        self._addresses[:, self._argument_regions] = [argument.ctypes.data for argument in arguments]
        for first, last in self._segments:
            if isinstance(self._program.schedule.stages[first].steps[0], Pause):
                return
            self._run_stages(first, last)

    def run_batch_parallel(self, samples: Sequence[Sequence[Array]]) -> None:
        """Runs one sample on each thread. `samples` has the arguments of each."""
        addresses, _ = self._batch_parallel_memory
        addresses[:, self._argument_regions] = [[argument.ctypes.data for argument in each] for each in samples]
        self._reset()
        tables = (self._program.batch_parallel_table, self._counters, addresses)
        self._pool.run((*(table.ctypes.data for table in tables), addresses.shape[1], True, 0, 1))

    def time_stages(self, arguments: Sequence[Array]) -> list[float]:
        """Runs the program a stage at a time, and gives each stage's seconds."""
        self._addresses[:, self._argument_regions] = [argument.ctypes.data for argument in arguments]
        self._reset()
        moments = [time.perf_counter()]
        for index in range(len(self._program.schedule.stages)):
            self._run_stages(index, index + 1)
            moments.append(time.perf_counter())
        return [end - start for start, end in itertools.pairwise(moments)]

    @functools.cached_property
    def _batch_parallel_memory(self) -> tuple[Array, list[Array]]:
        """Region addresses in which each thread has an arena of its own; and those arenas, to keep them alive."""
        addresses, arenas = self._addresses.copy(), [allocate(self._memory[ARENA].nbytes) for _ in self._scratch[1:]]
        addresses[1:, ARENA] = [arena.ctypes.data for arena in arenas]
        return addresses, arenas

    def _reset(self) -> None:
        self._counters.fill(0)
        self.flags.fill(0)
        self._segments = iter(self._program.segments)

    def _run_stages(self, first: int, last: int) -> None:
        step = self._program.schedule.stages[first].steps[0]
        if not isinstance(step, NumpyStep):
            self._pool.run((*self._job, False, first, last))
            return
        inputs = [
            x[0].array(self._memory[x[0].address.buffer.region]).reshape(x[1]) if isinstance(x, tuple) else x
            for x in step.inputs
        ]
        destination = step.output.array(self._memory[ARENA])
        with np.errstate(all="ignore"):
            destination[...] = step.op.reference(*inputs).reshape(destination.shape)


def run_now(kernel: Kernel, bounds: Bounds, *operands: Array) -> None:
    """Calls a kernel on the calling thread, outside any plan."""
    arrays = (allocate(total_bytes(kernel.scratch)), *operands)  # each is a region
    regions = np.array([array.ctypes.data for array in arrays], np.int64)
    record = np.array([*bounds, *(word for region in range(1, len(arrays)) for word in (region, 0))], np.int64)
    function_of(kernel, host())(record.ctypes.data, regions.ctypes.data)
