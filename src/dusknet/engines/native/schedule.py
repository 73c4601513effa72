"""Orders a plan's calls into stages of tasks, and writes them as the table that the runtime walks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.kernels.base import ARENA, Kernel, Part
from dusknet.engines.native.memory import Address, pack
from dusknet.engines.native.plan import NumpyStep, Step
from dusknet.graph.ops import Array


class Call(NamedTuple):
    kernel: Kernel
    part: Part
    operands: Sequence[Address]


class Stage(NamedTuple):
    """Tasks that may run in any order. Each is calls that one thread makes in turn."""

    steps: Sequence[Step | NumpyStep]
    tasks: list[list[Call]]


class Schedule:
    def __init__(self, steps: Sequence[Step | NumpyStep], threads: int) -> None:
        self.stages = [Stage([step], _tasks(step, threads)) for step in steps]
        self.kernels = list(dict.fromkeys(step.kernel for step in steps if isinstance(step, Step)))
        self.scratch = max((kernel.scratch for kernel in self.kernels), default=0)
        uses = [
            [address.buffer for step in stage.steps for address in step.operands if address.buffer.region == ARENA]
            for stage in self.stages
        ]
        self.arena = pack(uses, 0)

    def table(self, code: Callable[[Kernel], int]) -> Array:
        addresses = {kernel: code(kernel) for kernel in self.kernels}
        by_identity = {id(s.kernel): addresses[s.kernel] for stage in self.stages for s in stage.steps if isinstance(s, Step)}
        tasks = [task for stage in self.stages for task in stage.tasks]
        words = [len(self.stages) + 1]
        for stage in self.stages:
            words.append(words[-1] + len(stage.tasks))
        first_task = len(words)
        words += [0] * len(tasks)
        for number, task in enumerate(tasks):
            link = first_task + number
            for kernel, part, operands in task:
                words[link] = len(words)
                link = len(words)
                words += [0, by_identity[id(kernel)], *part]
                for buffer, offset in operands:
                    words += [buffer.region, buffer.offset + offset]
        return np.array(words, np.int64)


def _tasks(step: Step | NumpyStep, threads: int) -> list[list[Call]]:
    if isinstance(step, NumpyStep):
        return []
    return [[Call(step.kernel, part, step.operands)] for part in step.kernel.parts(threads)]
