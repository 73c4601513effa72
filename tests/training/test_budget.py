"""When a recipe's run ends."""

from types import SimpleNamespace

import pytest

from dusknet.training import budget as budgets
from dusknet.training.budget import Budget
from dusknet.training.checkpoint import TrainingState
from dusknet.training.options import Options

TASK = SimpleNamespace(valid=range(40), rows=8, epoch=200, setting=lambda key: 1500)


def simulate(monkeypatch, seconds, score=lambda iteration: iteration / 1e4, **options):
    """Runs on a made-up clock, with a validation every 100 iterations. Returns the last state and the time."""
    clock = SimpleNamespace(now=5.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(budgets, "time", clock)
    budget, best = Budget(TASK, Options(**options)), 0
    state = budget.started(TrainingState(0, 0))
    while state.iteration < (state.last_iteration or 1500):
        state = state._replace(iteration=state.iteration + 1)
        clock.now += seconds(state.iteration)
        state = budget.paced(state, seconds(state.iteration))
        if state.iteration % 100 == 0:
            clock.now += 2
            state, best = budget.scored(state, score(state.iteration) - best), max(best, score(state.iteration))
    return state, clock.now


@pytest.mark.parametrize(
    "seconds",
    [lambda i: 0.02, lambda i: 2, lambda i: 30 if i == 1 else 0.1, lambda i: 0.1 if i < 500 else 0.4],
    ids=["quick", "slow", "a long compilation", "a machine that gets busy"],
)
def test_a_run_ends_at_its_deadline(monkeypatch, seconds):
    assert 0.9 * 120 < simulate(monkeypatch, seconds, deadline=120)[1] < 121


def test_a_run_that_keeps_gaining_has_all_its_iterations(monkeypatch):
    assert simulate(monkeypatch, lambda i: 0.1)[0].iteration == 1500


def test_a_score_that_stalls_for_a_third_of_the_run_ends_it_after_a_cooldown(monkeypatch):
    state, _ = simulate(monkeypatch, lambda i: 0.1, lambda i: min(i, 200) / 400)
    assert (state.iteration, state.is_cooling) == ((200 + 500) * 6 / 5, True)


def test_a_stall_leaves_a_short_time_whole_but_ends_a_long_one(monkeypatch):
    assert simulate(monkeypatch, lambda i: 0.1, lambda i: 0.9, deadline=120)[1] > 115
    assert simulate(monkeypatch, lambda i: 0.1, lambda i: 0.9, deadline=3600)[1] < 2400


def test_a_resumed_run_keeps_its_end_unless_it_gets_another_budget():
    cooling = TrainingState(750, 0, last_iteration=840, is_cooling=True)
    assert Budget(TASK, Options()).started(cooling) == Budget(TASK, Options(epochs=60)).started(cooling) == cooling
    longer = Budget(TASK, Options(epochs=100)).started(cooling)
    assert (longer.last_iteration, longer.gain_iteration, longer.is_cooling) == (2500, 750, False)
