"""Precision-recall curves and confusion matrices, as pictures."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np

from dusknet.errors import needing

with needing("eval"):
    import matplotlib
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

from dusknet.evaluation.detector import DetectorScores
from dusknet.formats.files import replacing
from dusknet.formats.outputs import writing

_LEGEND_CLASSES, _MATRIX_CLASSES = 12, 40


@contextmanager
def plot(
    path: Path, size: tuple[float, float] = (8, 5), output: Callable[[Path], AbstractContextManager[Path]] = replacing
) -> Iterator[Axes]:
    """Axes that are saved when the block ends. Names on them are plain text, never formulas.

    Give `writing` as the `output` unless `path` is in a training run's own folder.
    """
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, dpi=110, layout="constrained")
        yield figure.subplots()
        with output(path) as draft:
            figure.savefig(draft, metadata={"Software": "dusknet"})


def plot_curves(scores: DetectorScores, path: Path) -> None:
    """Draws each class's precision-recall curve. The commonest classes are in colour and in the legend."""
    curves, _ = scores.curves()
    ranked = sorted(zip(scores.names, curves, strict=True), key=lambda pair: -pair[1].truths)
    with plot(path, (8, 6), writing) as axes:
        for _, curve in ranked[_LEGEND_CLASSES:]:
            axes.plot(curve.recall, curve.precision, color="0.85", linewidth=0.6)
        for index, (name, curve) in enumerate(ranked[:_LEGEND_CLASSES]):
            label = f" {name}: {curve.average_precision():.3f}"  # a label that starts with _ would be left out
            axes.plot(curve.recall, curve.precision, label=label, linestyle="-" if index < 10 else "--")
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="recall", ylabel="precision", title=f"At IoU {scores.iou:g}")
        axes.legend(title="class: AP", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def plot_confusion(confused: Mapping[tuple[int, int], int], names: Sequence[str], path: Path) -> None:
    """Draws the confusion matrix of the commonest classes. Index len(names) is the background."""
    weight = np.zeros(len(names) + 1)
    for pair, count in confused.items():
        weight[list(pair)] += count
    shown = sorted(index for index in np.argsort(-weight)[:_MATRIX_CLASSES] if weight[index]) or [len(names)]
    matrix = np.array([[confused.get((true, found), 0) for found in shown] for true in shown])
    shares, labels = matrix / matrix.sum(1, keepdims=True).clip(1), [[*names, "(nothing)"][index] for index in shown]
    side = max(5, 2 + 0.3 * len(shown))
    with plot(path, (side, side), writing) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in np.argwhere(matrix):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center", color=colour, fontsize=8)
        axes.set_xticks(range(len(shown)), labels, rotation=90)
        axes.set_yticks(range(len(shown)), labels)
        axes.set(xlabel="found", ylabel="true")
