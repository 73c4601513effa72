"""The search for a problem's config, for inference and training alike: the cheapest candidate, or a tuned winner."""

import functools
import json

from dusknet.engines.native.codegen import cache
from dusknet.engines.native.tuning.candidates import candidates
from dusknet.engines.native.tuning.cost_model import CostModel
from dusknet.engines.native.tuning.problem import Config, Problem


def ranked(problem: Problem) -> list[Config]:
    """All candidates, the cheapest by the cost model first."""
    cycles = CostModel(problem.target, problem.threads).cycles_with_preparation
    return sorted(candidates(problem), key=lambda config: cycles(problem.kernel(config), problem.weights_vary))


@functools.lru_cache(maxsize=1024)
def choose(problem: Problem) -> Config:
    """The config in the disk cache, which is the cheapest candidate unless `keep` has put another there."""
    stored = cache.get(cache.key_for(problem, problem.target), lambda: json.dumps(ranked(problem)[0]).encode())
    return Config(*json.loads(stored))


def keep(problem: Problem, config: Config) -> None:
    cache.put(cache.key_for(problem, problem.target), json.dumps(config).encode())
    choose.cache_clear()
