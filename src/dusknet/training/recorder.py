"""Writes a run's files: when each is due, and in an order that a kill or a full disk cannot harm."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dusknet.errors import DusknetError, warn
from dusknet.formats.files import replacing
from dusknet.layers import parameters
from dusknet.nn import Network
from dusknet.training.checkpoint import TrainingState, saving
from dusknet.training.folder import RunFolder
from dusknet.training.metrics import Metrics
from dusknet.training.records import Progress, draw_batch, draw_chart
from dusknet.training.step import TrainStep
from dusknet.training.tasks.base import Batch, PictureTask, Task

_LAST_EVERY, _SECONDS_BETWEEN_SAVES = 100, 30
"""The default for `_last`. On a GPU, a hundred iterations can take less time than one save."""


class SavePeriods(NamedTuple):
    """The iterations between saves of `_last` and of numbered weights. None is the default."""

    last: int | None
    numbered: int | None


class Recorder:
    """The only writer of a run's files. The leader has one while it holds the folder's lock."""

    def __init__(
        self,
        folder: RunFolder,
        network: Network,
        step: TrainStep,
        task: Task,
        periods: SavePeriods,
        history: Sequence[Progress],
    ) -> None:
        self._folder, self._network, self._step, self._task = folder, network, step, task
        self._max_batches, self._metric = task.setting("max_batches"), task.metric or "score"
        self._last_every = periods.last or _LAST_EVERY
        self._pause = 0 if periods.last else _SECONDS_BETWEEN_SAVES
        self._numbered_every = periods.numbered or (1000 if self._max_batches < 10_000 else 10_000)
        self._next_save = -math.inf
        self.metrics = Metrics(folder.metrics, self._metric, history)

    def show_batch(self, batches: Sequence[Batch]) -> None:
        """Saves a picture of the first batch."""
        if isinstance(self._task, PictureTask):
            with _warning_on_failure():
                draw_batch(batches, self._task.names, self._folder.batch)

    def record(self, progress: Progress, state: TrainingState, stopping: bool) -> list[Path]:
        """Adds an iteration's row, and saves if that is due. Returns the weights files that it wrote."""
        self.metrics.append(progress)
        is_last_due = state.iteration % self._last_every == 0 and time.monotonic() >= self._next_save
        return self.save(state) if stopping or is_last_due or self._milestones(state) else []

    def save(self, state: TrainingState) -> list[Path]:
        """Writes the state file, then all that follows from it. Returns the weights files that it wrote."""
        folder, network, optimiser = self._folder, self._network, self._step.optimiser
        state, history = state._replace(loss_scaling=self._step.scaler.state_dict() or None), self.metrics.history
        milestones, self._next_save = self._milestones(state), time.monotonic() + self._pause
        with saving(folder.last, network, optimiser, state, history):
            for path in milestones:
                network.save(path)
            if averages := {name: tensor.cpu().numpy() for name, tensor in optimiser.averages.items()}:
                parameters.save(folder.weights("ema"), network.specs, network.arrays() | averages, network.seen)
            self.metrics.catch_up()
            with _warning_on_failure():
                draw_chart(history, self._metric, folder.stem, self._last(state), folder.chart)
        return [*milestones, folder.last]

    def save_scores(self, report: Mapping[str, Any]) -> None:
        """Saves every validation figure of the best weights."""
        with _warning_on_failure(), replacing(self._folder.scores) as draft:
            draft.write_text(json.dumps(report, indent=2) + "\n", "utf-8")

    def _last(self, state: TrainingState) -> int:
        return int(state.last_iteration or self._max_batches)

    def _milestones(self, state: TrainingState) -> list[Path]:
        """The weights files, besides `_last`, that this iteration's weights belong in."""
        due: dict[str | int, bool] = {
            "best": state.iteration == state.best_iteration,
            state.iteration: state.iteration > 0 and state.iteration % self._numbered_every == 0,
            "final": state.iteration == self._last(state),
        }
        return [self._folder.weights(suffix) for suffix, is_due in due.items() if is_due]


@contextmanager
def _warning_on_failure() -> Iterator[None]:
    """Guards the writing of a picture or a report, which a viewer may hold open, and which is not worth a run."""
    try:
        yield
    except DusknetError as error:
        warn(str(error))
