"""The figures of each iteration, and the pictures that a run leaves: their chart, and a sheet of one batch."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet.evaluation.plots import plot
from dusknet.formats.files import replacing
from dusknet.graph.ops import Array
from dusknet.training.tasks.base import Batch
from dusknet.vision.sheet import contact_sheet

_SHOWN = 16


class Progress(NamedTuple):
    """The figures of one iteration. It has a score if the validation set was scored after it."""

    iteration: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    score: float | None = None
    iterations: int | None = None
    """The run's last iteration, as it is planned now. It is not stored."""


COLUMNS = Progress._fields[:-1]
"""The fields that are stored, of which the score is the last."""


def as_table(history: Sequence[Progress]) -> Array:
    """A row for each iteration, with NaN for a missing score."""
    return np.array([row[: len(COLUMNS)] for row in history], np.float64).reshape(-1, len(COLUMNS))


def from_table(table: Array) -> list[Progress]:
    """The inverse of `as_table`."""
    return [
        Progress(int(iteration), loss, average, rate, seconds, None if math.isnan(score) else score)
        for iteration, loss, average, rate, seconds, score in table.tolist()
    ]


def draw_chart(history: Sequence[Progress], metric: str, title: str, iterations: int, path: Path) -> None:
    """Plots the loss and the validation scores over a run of that many iterations."""
    iteration, loss, average, _, _, score = as_table(history).T
    with plot(path) as axes:
        axes.plot(iteration, loss, color="tab:blue", alpha=0.2, linewidth=0.6)
        axes.plot(iteration, average, color="tab:blue")
        # The axis leaves out the first losses, which are far above the rest.
        top = 1.5 * np.percentile(average[len(average) // 10 :], 90) if len(average) else 0
        axes.set(xlim=(0, iterations), ylim=(0, top or 1), xlabel="iteration", title=title)
        axes.set_ylabel("loss", color="tab:blue")
        axes.grid(alpha=0.3)
        if (scored := np.isfinite(score)).any():
            right = axes.twinx()
            right.plot(iteration[scored], score[scored], "o-", color="tab:red", markersize=4, clip_on=False)
            right.set_ylim(0, 1)
            right.set_ylabel(f"{metric} (best {np.nanmax(score):.3f})", color="tab:red")


def draw_batch(batches: Sequence[Batch], names: Sequence[str], path: Path) -> None:
    """Saves a contact sheet of augmented pictures, with their truth."""
    samples = [pair for batch in batches for pair in zip(batch.x.numpy(), batch.truth.numpy(), strict=True)][:_SHOWN]

    def labels(truth: Array) -> Array:
        return (
            np.roll(truth[truth[:, 0] > 0, :5], 1, 1)
            if truth.ndim == 2
            else np.array([[truth.argmax(), 0.5, 0.5, 1, 1]])
        )

    sheet = contact_sheet([(pixels.transpose(1, 2, 0), labels(truth)) for pixels, truth in samples], names)
    with replacing(path) as draft:
        sheet.save(draft, quality=90)
