"""A plan's stages with their memory laid out, and the table of calls that the runtime walks."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.base import ARENA, Kernel
from dusknet.engines.native.schedule import stages as staging
from dusknet.engines.native.schedule.memory import lay_out_arena
from dusknet.engines.native.schedule.plan import AnyStep, Call
from dusknet.graph.ops import Array


class Schedule:
    def __init__(self, steps: Sequence[AnyStep], target: Target, threads: int) -> None:
        self.stages = staging.stages(steps, target, threads)
        self.kernels = list({id(k): k for stage in self.stages for task in stage.tasks for k, *_ in task}.values())
        self.scratch = max(stage.scratch for stage in self.stages)
        uses = [[buffer for buffer, _ in stage.operands if buffer.region == ARENA] for stage in self.stages]
        self.arena = lay_out_arena(uses)

    def table(self, code: Callable[[Kernel], int]) -> Array:
        return self._table([stage.tasks for stage in self.stages], code)

    def table_apart(self, code: Callable[[Kernel], int], samples: int) -> Array:
        """A single stage, each of whose tasks is the whole program."""
        calls = [call for stage in self.stages for task in stage.tasks for call in task]
        table = self._table([[calls, *[[]] * (samples - 1)]], code)
        table[table[0] : table[1]] = table[table[0]]
        return table

    def _table(self, stages: Sequence[Sequence[Sequence[Call]]], code: Callable[[Kernel], int]) -> Array:
        """Where each stage's tasks start; each task's first call; then the calls, each linked to the next."""
        addresses = {id(kernel): code(kernel) for kernel in self.kernels}
        tasks = [task for stage in stages for task in stage]
        first_task = len(stages) + 1
        words = [*itertools.accumulate(map(len, stages), initial=first_task)]
        words += [0] * len(tasks)
        for link, task in enumerate(tasks, first_task):
            for kernel, part, operands in task:
                words[link] = len(words)
                link = len(words)
                words += [0, addresses[id(kernel)], *part]
                for buffer, offset in operands:
                    words += [buffer.region, buffer.offset + offset]
        return np.array(words, np.int64)
