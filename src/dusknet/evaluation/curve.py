"""The precision-recall curve, and the figures that are read from it."""

from dataclasses import dataclass

import numpy as np

from dusknet.graph.ops import Array

LOWEST_SCORE = 0.005
"""The confidence at which a curve ends, as in `detector map`."""


@dataclass(frozen=True)
class Curve:
    """A precision-recall curve: one class's detections, by falling confidence."""

    scores: Array
    hits: Array
    """Whether each detection is a true positive for AP."""
    truths: int

    @property
    def recall(self) -> Array:
        return np.asarray(np.cumsum(self.hits) / max(self.truths, 1))

    @property
    def precision(self) -> Array:
        return np.asarray(np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1))

    @property
    def f1(self) -> Array:
        return np.asarray(2 * np.cumsum(self.hits) / (np.arange(1, len(self.hits) + 1) + self.truths))

    def average_precision(self, points: int = 0) -> float:
        """AP: the area under the interpolated precision, or its mean at `points` evenly spaced recalls."""
        if points:
            return float(self.precision_at(np.arange(points) / (points - 1)).mean())
        return float(self._envelope()[self.hits].sum() / max(self.truths, 1))

    def precision_at(self, recalls: Array) -> Array:
        """The interpolated precision at each recall."""
        return np.asarray(np.append(self._envelope(), 0)[np.searchsorted(self.recall, recalls)])

    def f1_at(self, thresholds: Array) -> Array:
        """The F1 of the detections above each confidence."""
        return np.asarray(np.append(0, self.f1)[np.searchsorted(-self.scores, -thresholds)])

    def best_f1(self) -> tuple[float, float]:
        """The highest F1, and a threshold that gives it: midway from the last score that is taken to the next."""
        scores = np.append(self.scores, [LOWEST_SCORE] * 2)
        f1 = np.append(self.f1, 0) * (scores[:-1] != scores[1:])  # no threshold parts equal scores
        return float(f1.max()), float(scores[f1.argmax() :][:2].mean())

    def _envelope(self) -> Array:
        return np.maximum.accumulate(self.precision[::-1])[::-1]
