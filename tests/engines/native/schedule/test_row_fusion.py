"""Row fusion, in a cache so small that maps need many bands."""

import random

import pytest

from dusknet.engines.native.kernels.elementwise import Memmove
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.schedule.call_table import Schedule
from dusknet.engines.native.tuning.cost_model import CostModel
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.passes import for_inference
from dusknet.graph.tensor import Tensor, concat

from graphs import TARGETS, convolve, some_window


def some_chain(rng, x):
    for _ in range(rng.randint(2, 4)):
        wide, window = convolve(x, rng.choice([8, 20]), Window(1)).maximum(0), some_window(rng)
        window = window._replace(stride=rng.choice([1, 1, 2]) if x.shape[2] > 30 else 1)
        beside = Window(3, 1, 1, 1)
        x = rng.choice([
            convolve(wide, wide.channels, window, beside, wide.channels),
            convolve(convolve(wide, wide.channels, beside, beside, wide.channels), x.channels, Window(1)) + x,
            concat([Tensor(ops.MaxPool(beside, beside), wide), wide * 2], 1),
            convolve(wide, 4, window, beside).upsample(window.stride),
        ])  # fmt: skip
    return x


@pytest.mark.parametrize("target", [TARGETS["8 lanes"]._replace(l2_bytes=24_000)], ids=["a small cache"])
@pytest.mark.parametrize("seed", range(10))
def test_bands_keep_the_rows_that_they_share(check, target, seed):
    rng = random.Random(seed)
    x, batch = Tensor(ops.Input("input"), shape=(BATCH, 5, rng.randint(40, 70), 13)), rng.choice([1, 1, 2])

    def keeps_rows(y):
        plan = Planner(target, 2, batch, "exact").plan(for_inference([y], {}))
        return Memmove() in Schedule(plan.steps, CostModel(target, 2)).kernels

    check(x, next(filter(keeps_rows, (some_chain(rng, x) for _ in range(20)))), batch=batch)
