"""Decides which steps run as a chain over bands of rows, and which on their own."""

from collections.abc import Sequence

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.schedule.memory import Buffer
from dusknet.engines.native.schedule.plan import AnyStep, Call, Stage, Step
from dusknet.engines.native.schedule.row_fusion import Chain, Link, link_of

_LONGEST = 9


def stages(steps: Sequence[AnyStep], target: Target, threads: int) -> list[Stage]:
    """Cuts the steps into the stages that take the least time, by dynamic programming."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for buffer, _ in step.operands:
            first_use.setdefault(buffer, index)
            last_use[buffer] = index
    links = [link_of(step) for step in steps]

    best: list[tuple[float, int, Chain | None]] = [(0, 0, None)]  # for each prefix: cycles, and its last stage
    for stop in range(1, len(steps) + 1):
        options: list[tuple[float, int, Chain | None]] = []
        run: list[Link] = []
        for start in range(stop - 1, max(-1, stop - 1 - _LONGEST), -1):
            if (link := links[start]) is None:
                break
            run = [link, *run]
            private = {k.written for k in run if start <= first_use[k.written] and last_use[k.written] < stop}
            chain = Chain(run, private, target, threads)
            if chain.cycles is None:
                break
            options.append((best[start][0] + chain.cycles, start, chain if len(run) > 1 else None))
        best.append(min(options, key=lambda option: option[0], default=(best[-1][0], stop - 1, None)))

    found, stop = [], len(steps)
    while stop:
        _, stop, chosen = best[stop]
        found.append(chosen.stage() if chosen else _alone(steps[stop], threads))
    return found[::-1]


def _alone(step: AnyStep, threads: int) -> Stage:
    if not isinstance(step, Step):
        return Stage([step], [], 0)
    tasks = [[Call(step.kernel, part, step.operands)] for part in step.kernel.parts(threads)]
    return Stage([step], tasks, step.kernel.scratch)
