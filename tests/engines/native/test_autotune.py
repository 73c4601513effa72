"""`dusknet bench --tune`, with made-up times, and the flags that show a plan."""

import re

import numpy as np
import pytest

import dusknet
from dusknet.cli import run as run_command
from dusknet.engines.native import autotune
from dusknet.engines.native.tuning import search

from support import (
    assert_close,
    noise,
    write_model,
)

BODY = "[conv] filters=32 size=3 pad=1 [conv] filters=48 size=3 pad=1 [conv] filters=40"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(autotune, "_CANDIDATES", 3)
    search.choose.cache_clear()
    yield write_model(tmp_path, BODY, width=21, height=19)
    search.choose.cache_clear()


def ranks(model):
    """The place of each convolution's config in the cost model's order."""
    steps = model.runner.compiled((2,))[0].program.plan.steps
    return [
        search.ranked(problem).index(config) for problem, config in dict(s.choice for s in steps if s.choice).items()
    ]


@pytest.mark.parametrize(("gain", "holds_when_fused", "kept"), [(1.5, True, 2), (1.01, True, 0), (1.5, False, 0)])
def test_tuning_keeps_a_clear_winner(files, monkeypatch, gain, holds_when_fused, kept):
    def seconds(benchmark):
        stages = benchmark.program.schedule.stages
        is_whole_run = len(calls := timed.setdefault("calls", [])) >= 3
        calls.append(benchmark)

        def of(step):
            is_third = step.choice and search.ranked(step.choice[0]).index(step.choice[1]) == 2
            return (gain if is_whole_run and not holds_when_fused else 1 / gain) if is_third else 1

        return np.array([sum(of(step) for step in stage.steps if step.choice) / len(stage.steps) for stage in stages])

    timed, x = {}, noise(1, 3, 19, 21)
    monkeypatch.setattr(autotune.Benchmark, "__call__", seconds)
    before = dusknet.load(*files)
    autotune.tune(before.engine, before.runner.graph([2])[0])
    after = dusknet.load(*files)
    assert ranks(before) == [0, 0, 0]
    assert ranks(after)[2] == kept
    assert_close(after.forward(x)[0], before.forward(x)[0])


def test_bench_tunes_and_shows_the_plan_and_the_assembly(files, capsys):
    def bench(*flags):
        code = run_command(["bench", "--weights", str(files[1]), "--seconds", "0", *flags])
        return code, "".join(capsys.readouterr())

    assert re.search(r"Tuned 3 shapes.*a picture", bench("--tune")[1], re.DOTALL)
    assert re.search(r"2 +direct 1x1 +microkernel=Float32 mr=\d+ nr=\d+", bench("--plan")[1])
    assert re.search(r"# direct 1x1\n.*(fmadd|fmla|mulps)", bench("--assembly", "2")[1], re.DOTALL)
    assert bench("--assembly", "7")[0] == bench("--plan", "--engine", "torch")[0] == 1
