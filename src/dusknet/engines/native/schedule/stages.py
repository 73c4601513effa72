"""Cuts a plan's steps into stages: runs of steps that are fused by rows, and steps that run alone."""

from collections.abc import Sequence

from dusknet.engines.native.kernels.base import total_bytes
from dusknet.engines.native.schedule.memory import Buffer
from dusknet.engines.native.schedule.plan import AnyStep, Call, Stage, Step
from dusknet.engines.native.schedule.row_fusion import FusableStep, RowFusion, fusable
from dusknet.engines.native.tuning.cost_model import CostModel

_MOST_FUSED = 9


def fused_stages(steps: Sequence[AnyStep], model: CostModel) -> list[Stage]:
    """The stages that take the least time, found by dynamic programming over the prefixes of the steps."""
    last_use: dict[Buffer, int] = {buffer: index for index, step in enumerate(steps) for buffer, _ in step.operands}
    first_use = {buffer: index for index, step in reversed(list(enumerate(steps))) for buffer, _ in step.operands}
    fusables = [fusable(step, model) for step in steps]

    # For each prefix: its cycles, and the start and the fusion of its last stage.
    best: list[tuple[float, int, RowFusion | None]] = [(0, 0, None)]
    for stop in range(1, len(steps) + 1):
        options: list[tuple[float, int, RowFusion | None]] = []
        run: list[FusableStep] = []
        for start in range(stop - 1, max(-1, stop - 1 - _MOST_FUSED), -1):
            if (step := fusables[start]) is None:
                break
            run = [step, *run]
            local = {each.written for each in run if start <= first_use[each.written] and last_use[each.written] < stop}
            if (fusion := RowFusion(run, local, model)).cycles is None:
                break
            options.append((best[start][0] + fusion.cycles, start, fusion if len(run) > 1 else None))
        best.append(min(options, key=lambda option: option[0], default=(best[-1][0], stop - 1, None)))

    stages, stop = [], len(steps)
    while stop:
        _, stop, chosen = best[stop]
        stages.append(chosen.stage() if chosen else single_stage(steps[stop], model))
    return stages[::-1]


def single_stage(step: AnyStep, model: CostModel) -> Stage:
    if not isinstance(step, Step):
        return Stage([step], [], 0)
    tasks = [[Call(step.kernel, bounds, step.operands)] for bounds in step.kernel.tasks(model.task_count(step.kernel))]
    return Stage([step], tasks, total_bytes(step.kernel.scratch))
