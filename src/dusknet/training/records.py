"""What a run leaves for people to read: its metrics, their chart, and a picture of one batch."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet.errors import naming
from dusknet.evaluation.plots import plot
from dusknet.formats.files import replacing
from dusknet.graph.ops import Array
from dusknet.training.tasks.base import Batch
from dusknet.vision.sheet import contact_sheet

_SHOWN = 16


class Progress(NamedTuple):
    """One iteration."""

    iteration: int
    loss: float
    average_loss: float
    rate: float
    seconds: float
    score: float | None = None


class Metrics:
    """A CSV file with a row for each iteration."""

    def __init__(self, path: Path, metric: str | None, iteration: int) -> None:
        """Keeps the rows up to `iteration`. A resumed run will repeat the others."""
        self._path, self._metric = path, metric or "score"
        kept = [row for row in self._rows() if int(row[0]) <= iteration] if path.exists() else []
        with replacing(path) as draft, draft.open("w", newline="") as file:
            csv.writer(file).writerows([[*Progress._fields[:-1], self._metric], *kept])

    def _rows(self) -> list[list[str]]:
        with naming(self._path), self._path.open(newline="", errors="replace") as file:
            return [row for row in csv.reader(file) if len(row) == len(Progress._fields) and row[0].isdecimal()]

    def append(self, progress: Progress) -> None:
        with naming(self._path, "write"), self._path.open("a", newline="") as file:
            csv.writer(file).writerow(f"{value:.6g}" if isinstance(value, float) else value for value in progress)

    def draw(self, path: Path, title: str, iterations: int) -> None:
        table = np.array([[float(cell or "nan") for cell in row] for row in self._rows()]).reshape(-1, 6)
        iteration, loss, average, _, _, score = table.T
        with plot(path) as axes:
            axes.plot(iteration, loss, color="tab:blue", alpha=0.2, linewidth=0.6)
            axes.plot(iteration, average, color="tab:blue")
            # The first losses are far above the rest.
            top = 1.5 * np.percentile(average[len(average) // 10 :], 90) if len(average) else 0
            axes.set(xlim=(0, iterations), ylim=(0, top or 1), xlabel="iteration", title=title)
            axes.set_ylabel("loss", color="tab:blue")
            axes.grid(alpha=0.3)
            if (scored := np.isfinite(score)).any():
                right = axes.twinx()
                right.plot(iteration[scored], score[scored], "o-", color="tab:red", markersize=4, clip_on=False)
                right.set_ylim(0, 1)
                right.set_ylabel(f"{self._metric} (best {np.nanmax(score):.3f})", color="tab:red")


def draw_batch(batches: Sequence[Batch], names: Sequence[str], path: Path) -> None:
    """The pictures as the network gets them, with their truth."""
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
