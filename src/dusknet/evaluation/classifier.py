"""A classifier's top-1 and top-k accuracy."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from dusknet.data.datasets import ClassifierSample
from dusknet.evaluation.detector import Track
from dusknet.graph.ops import Array
from dusknet.inference.model import Model


class ClassifierScores:
    """Running counts of a classifier's right and wrong answers."""

    def __init__(self, names: Sequence[str], top: int) -> None:
        self.names, self.top = names, min(top, len(names))
        self.confused: Counter[tuple[int, int]] = Counter()
        """The confusion matrix: the number of pictures for each pair of true and predicted class."""
        self.answers: list[tuple[int, float, float]] = []
        """For each picture: the predicted class, its probability, and that probability's lead over the true class's."""
        self._pictures = self._top_1_hits = self._top_k_hits = 0

    def add(self, probabilities: Array, true_class: int) -> None:
        ranking = (-probabilities).argsort(kind="stable")[: self.top].tolist()
        self.confused[true_class, ranking[0]] += 1
        best = float(probabilities[ranking[0]])
        self.answers.append((ranking[0], best, best - float(probabilities[true_class])))
        self._pictures += 1
        self._top_1_hits += true_class == ranking[0]
        self._top_k_hits += true_class in ranking

    @property
    def top_1(self) -> float:
        return self._top_1_hits / self._pictures

    @property
    def top_k(self) -> float:
        return self._top_k_hits / self._pictures

    def report(self) -> dict[str, Any]:
        """Every figure, as JSON values."""
        truths, pictures = Counter[int](), self.confused.total()
        for (true_class, _), count in self.confused.items():
            truths[true_class] += count
        return {
            "top1": self.top_1,
            f"top{self.top}": self.top_k,
            "pictures": pictures,
            "classes": [
                {"name": name, "truths": truths[index], "top1": self.confused[index, index] / max(truths[index], 1)}
                for index, name in enumerate(self.names)
            ],
        }


def score_classifier(
    model: Model, samples: Sequence[ClassifierSample], top: int = 5, track: Track | None = None
) -> ClassifierScores:
    scores = ClassifierScores(model.names, top)
    for path, true_class in track(samples, len(samples)) if track else samples:
        scores.add(model.probabilities(path), true_class)
    return scores
