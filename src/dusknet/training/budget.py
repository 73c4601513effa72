"""The length of a run that follows a recipe: fitted to the clock, and cut short when the score has stopped rising."""

import math
import time
from collections import deque

from dusknet.training.checkpoint import TrainingState
from dusknet.training.options import Options
from dusknet.training.tasks.base import Task

_TIMED_ITERATIONS, _CLOSING_SECONDS = 100, 2.5
"""The number of recent iterations that give the pace, and the time kept for the last save and the report."""
_LEAST_GAIN = 0.002
_LEAST_PATIENCE, _LEAST_PATIENCE_SECONDS = 300, 300


class Budget:
    """Moves a run's last iteration. The learning rate falls to zero there, wherever it is."""

    def __init__(self, task: Task, options: Options) -> None:
        self.deadline = options.deadline
        self.noise = min(0.05, 1 / max(len(task.valid), 1))
        """One picture's share of the score. The last weights count as the best unless earlier ones lead by more."""
        self._planned: int = task.setting("max_batches")
        self._asked = math.ceil(options.epochs * task.epoch / task.rows) if options.epochs else None
        self._scoring_cost = len(task.valid) / task.rows / 2
        """The length of a validation, in iterations."""
        self._recent: deque[float] = deque(maxlen=_TIMED_ITERATIONS)

    def started(self, state: TrainingState) -> TrainingState:
        """The first state. A resumed run keeps the end that it had planned, unless it is given another budget."""
        is_unfinished = state.iteration < (state.last_iteration or self._planned)
        if not (self.deadline or self._asked) or (self._asked == self._planned and is_unfinished):
            return state
        last = self._asked or state.iteration + self._planned  # with a deadline, a guess until the pace is known
        return state._replace(last_iteration=last, gain_iteration=state.iteration, is_cooling=False)

    @property
    def _pace(self) -> float:
        """The seconds that an iteration takes. The slowest is left out, for it may have compiled the network."""
        usual = sorted(self._recent)[:-1] or self._recent
        return max(1e-6, sum(usual) / len(usual))

    def paced(self, state: TrainingState, seconds: float) -> TrainingState:
        """The state with the last iteration that the deadline allows, given the seconds that the latest one took."""
        self._recent.append(seconds)
        if self.deadline is None or len(self._recent) == 1:
            return state
        left = (self.deadline - time.monotonic() - _CLOSING_SECONDS) / self._pace - self._scoring_cost
        last = state.iteration + max(0, int(left))
        return state._replace(last_iteration=min(last, state.last_iteration or last) if state.is_cooling else last)

    def scored(self, state: TrainingState, gain: float) -> TrainingState:
        """The state after a score that is `gain` above the best.

        After a third of the run without a gain, a short cooldown ends it: weights are best once the rate has fallen.
        """
        if gain > _LEAST_GAIN:
            return state._replace(gain_iteration=state.iteration)
        last = state.last_iteration or self._planned
        patience = max(_LEAST_PATIENCE, last // 3, _LEAST_PATIENCE_SECONDS / self._pace if self.deadline else 0)
        cooled = state.iteration * 6 // 5
        if state.is_cooling or state.iteration - state.gain_iteration < patience or cooled >= last:
            return state
        return state._replace(last_iteration=cooled, is_cooling=True)
