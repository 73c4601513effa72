"""Autotuning: times the best few candidates of each convolution on this machine, and keeps the winners in the cache."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.runtime.program import Program
from dusknet.engines.native.tuning import search
from dusknet.engines.native.tuning.problem import Chooser, Config, Problem
from dusknet.graph.ops import Array, Input, Scalar, with_batch
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor, toposort

_CANDIDATES, _RUNS = 8, 15
_LEAST_GAIN = 1.02
"""A candidate must be this much faster than the cost model's choice, or the difference may be noise."""


class Benchmark:
    """An optimized graph, planned with the configs that `choose` gives, and ready to time on random inputs."""

    def __init__(self, engine: NativeEngine, graph: Graph, choose: Chooser, batch: int, fuse_rows: bool) -> None:
        def random(x: Tensor) -> Array:
            return np.random.default_rng(0).random(with_batch(x.shape, batch), np.float32)

        plan = Planner(engine.target, engine.threads, batch, engine.precision, choose).plan(graph)
        # A threshold of 0 lets every cell through a gate, so that all kernels run.
        inputs = {
            x.op.name: random(x) * (not isinstance(x.op, Scalar)) for x in toposort(graph) if isinstance(x.op, Input)
        }
        self._arguments = [*(inputs[name] for name in plan.inputs), *map(random, graph)]
        self._engine, self.program = engine, Program(plan, engine.target, engine.threads, fuse_rows)

    def __call__(self) -> Array:
        """The median seconds of each stage."""
        with self._engine.acquire(self.program) as (workspace, _):
            return np.asarray(np.median([workspace.time_stages(self._arguments) for _ in range(_RUNS)], 0))


def time_configs(
    engine: NativeEngine, graph: Graph, shortlist: Callable[[Problem], Sequence[Config]], count: int, batch: int = 1
) -> dict[Problem, dict[Config, float]]:
    """The seconds of the first `count` configs on each problem's shortlist, summed over the layers with that problem.

    They are timed within the whole network, where the caches hold what they will hold in use.
    """
    configs: Callable[..., Sequence[Config]] = functools.cache(shortlist)
    times: dict[Problem, dict[Config, float]] = {}

    def nth(rank: int, problem: Problem) -> Config:
        return configs(problem)[rank % len(configs(problem))]

    for rank in range(count):
        benchmark = Benchmark(engine, graph, functools.partial(nth, rank), batch, fuse_rows=False)
        totals = Counter[tuple[Problem, Config]]()
        for ((step,), *_), seconds in zip(benchmark.program.schedule.stages, benchmark(), strict=True):
            if step.choice:
                totals[step.choice] += seconds
        for (problem, config), seconds in totals.items():
            times.setdefault(problem, {}).setdefault(config, seconds)
    return times


def tune(engine: NativeEngine, graph: Graph) -> tuple[int, int, float]:
    """Caches the winners if the graph is faster with them, and otherwise the cost model's choices.

    Returns the number of problems whose config changed, the number of all problems, and the speed-up.
    """
    graph = engine.optimize(graph)
    times = time_configs(engine, graph, search.ranked, _CANDIDATES)
    modelled = {problem: next(iter(seconds)) for problem, seconds in times.items()}
    for problem, config in modelled.items():
        times[problem][config] /= _LEAST_GAIN
    winners = {problem: min(seconds, key=seconds.__getitem__) for problem, seconds in times.items()}
    benchmarks = [Benchmark(engine, graph, choices.__getitem__, 1, fuse_rows=True) for choices in (modelled, winners)]
    before, after = np.median([[benchmark().sum() for benchmark in benchmarks] for _ in range(5)], 0)
    kept = winners if after < before else modelled
    for problem, config in kept.items():
        search.keep(problem, config)
    return sum(kept[problem] != modelled[problem] for problem in kept), len(kept), max(1, before / after)
