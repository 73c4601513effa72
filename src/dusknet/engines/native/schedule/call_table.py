"""A plan's stages with their memory laid out, and the table of calls that the dispatcher walks."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from dusknet.engines.native.kernels import Kernel
from dusknet.engines.native.kernels.base import ARENA
from dusknet.engines.native.schedule.arena import lay_out_arena
from dusknet.engines.native.schedule.plan import AnyStep, Call
from dusknet.engines.native.schedule.stages import fused_stages, single_stage
from dusknet.engines.native.tuning.cost_model import CostModel
from dusknet.graph.ops import Array


class Schedule:
    def __init__(self, steps: Sequence[AnyStep], model: CostModel, fuse_rows: bool = True) -> None:
        self.stages = fused_stages(steps, model) if fuse_rows else [single_stage(step, model) for step in steps]
        self.kernels = list({id(k): k for stage in self.stages for task in stage.tasks for k, *_ in task}.values())
        self.scratch_bytes = max(stage.scratch_bytes for stage in self.stages)
        uses = [[buffer for buffer, _ in stage.operands if buffer.region == ARENA] for stage in self.stages]
        self.arena_bytes = lay_out_arena(uses)

    def table(self, code: Callable[[Kernel], int]) -> Array:
        """The call table. `code` gives a kernel's address."""
        return self._table([stage.tasks for stage in self.stages], code)

    def batch_parallel_table(self, code: Callable[[Kernel], int], samples: int) -> Array:
        """A table of one stage, in which each task is the whole program for one sample."""
        calls = [call for stage in self.stages for task in stage.tasks for call in task]
        table = self._table([[calls, *[[]] * (samples - 1)]], code)
        table[table[0] : table[1]] = table[table[0]]
        return table

    def _table(self, stages: Sequence[Sequence[Sequence[Call]]], code: Callable[[Kernel], int]) -> Array:
        """The table has three sections: where each stage's tasks start; each task's first call; linked calls."""
        addresses = {id(kernel): code(kernel) for kernel in self.kernels}
        tasks = [task for stage in stages for task in stage]
        first_task = len(stages) + 1
        words = [*itertools.accumulate(map(len, stages), initial=first_task)]
        words += [0] * len(tasks)
        for link, task in enumerate(tasks, first_task):
            for kernel, bounds, operands in task:
                words[link] = len(words)
                link = len(words)
                words += [0, addresses[id(kernel)], *bounds]
                for address in operands:
                    words += [address.buffer.region, address.byte_offset]
        return np.array(words, np.int64)
