"""Darknet's own protocol for scoring a detector, as `detector map` applies it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dusknet.data.datasets import DetectorSample
from dusknet.engines.native.nms import suppress
from dusknet.evaluation.curve import LOWEST_SCORE, Curve
from dusknet.evaluation.mistakes import Diagnosis
from dusknet.formats.labels import Labels
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.vision.boxes import overlap
from dusknet.vision.detections import Detections

NMS = 0.45
"""The NMS threshold of `detector map`."""
RESULTS_LOWEST_SCORE, RESULTS_NMS = 0.001, 0.6
"""The confidence and NMS thresholds for results that COCO's or VOC's tools score, as in `detector valid`."""

Track = Callable[[Iterable[Any], int], Iterable[Any]]
"""Wraps a known number of items, to show progress."""


@dataclass(frozen=True)
class CountedCurve(Curve):
    """A curve with what Darknet's counts of TP and FP need."""

    counted: Array
    """Whether each detection is a true positive for the counts, for which the C program matches in another order."""
    ious: Array

    def counts(self, threshold: float) -> dict[str, Any]:
        """TP, FP, FN and the figures made from them, for the detections above a confidence; and the best F1."""
        best_f1, best_threshold = self.best_f1()
        confident = self.scores > threshold
        tp, fp = int((confident & self.counted).sum()), int((confident & ~self.counted).sum())
        return {
            "tp": tp,
            "fp": fp,
            "fn": self.truths - tp,
            "precision": tp / max(tp + fp, 1),
            "recall": tp / max(self.truths, 1),
            "f1": 2 * tp / max(tp + fp + self.truths, 1),
            "average_iou": float(self.ious[confident & self.counted].sum() / max(tp + fp, 1)),  # an FP has IoU 0
            "best_f1": best_f1,
            "best_f1_threshold": best_threshold,
        }


class DetectorScores:
    """Matches detections to truths, picture by picture.

    A detection hits the truth of its class that it overlaps most, unless a more confident detection already has.
    """

    def __init__(self, names: Sequence[str], iou: float = 0.5, threshold: float = 0.25) -> None:
        self.names, self.iou, self.threshold = names, iou, threshold
        self.pictures = 0
        self.confused: Counter[tuple[int, int]] = Counter()
        """The confusion matrix at the threshold, by true and detected class. Index len(names) is the background."""
        self._truths = np.zeros(len(names), int)
        self._rows: list[Array] = [np.zeros((0, 5), np.float32)]

    def add(self, found: Detections, labels: Labels, order: Array | None = None) -> Array:
        """Scores one picture, and returns which detections are hits.

        For TP and FP, detections claim truths in `order`: by default, by confidence.
        """
        true_class = labels[:, 0].astype(int)
        ious = overlap(found.relative, labels[:, 1:])
        own_class = ious * (found.class_id[:, None] == true_class)
        hits, iou, _ = self._match(own_class)
        counted = hits if order is None else self._match(own_class[order])[0][order.argsort()]
        self._rows.append(np.column_stack([found.class_id, found.confidence, hits, counted, iou]).astype(np.float32))
        np.add.at(self._truths, true_class, 1)
        self.pictures += 1

        confident, background = found.confidence > self.threshold, len(self.names)
        meets, _, truth = self._match(ious[confident])
        pairs = zip(
            np.where(meets, np.append(true_class, 0)[truth], background), found.class_id[confident], strict=True
        )
        for true, detected in (*pairs, *((missed, background) for missed in np.delete(true_class, truth[meets]))):
            self.confused[int(true), int(detected)] += 1
        return hits

    def extend(self, other: "DetectorScores") -> None:
        """Adds the pictures that `other` has scored."""
        self.pictures += other.pictures
        self.confused += other.confused
        self._truths += other._truths
        self._rows += other._rows

    def _match(self, ious: Array) -> tuple[Array, Array, Array]:
        """For each row of detection-by-truth IoUs: whether it is a hit, its best IoU, and that truth's index."""
        ious = np.pad(ious, ((0, 0), (0, 1)))  # so that a picture without truths has a column
        truth, best = ious.argmax(1), ious.max(1)
        claims = np.flatnonzero(best > self.iou)
        hits = np.zeros(len(ious), bool)
        hits[claims[np.unique(truth[claims], return_index=True)[1]]] = True
        return hits, best, truth

    def curves(self) -> tuple[list[CountedCurve], CountedCurve]:
        """The curve of each class, and the curve of all classes together."""
        rows = np.concatenate(self._rows)
        rows = rows[np.argsort(-rows[:, 1], kind="stable")]
        by_class = rows[np.argsort(rows[:, 0], kind="stable")]
        parts = np.split(by_class, np.searchsorted(by_class[:, 0], np.arange(1, len(self.names))))

        def curve(part: Array, truths: int) -> CountedCurve:
            return CountedCurve(part[:, 1], part[:, 2] > 0, int(truths), part[:, 3] > 0, part[:, 4])

        return list(map(curve, parts, self._truths)), curve(rows, self._truths.sum())

    def report(self, points: int = 0) -> dict[str, Any]:
        """Every figure, as JSON values. In Darknet's mAP, under `map50`, a class without truths counts 0."""
        curves, whole = self.curves()
        classes = [
            {
                "name": name,
                "truths": curve.truths,
                "ap": curve.average_precision(points),
                **curve.counts(self.threshold),
            }
            for name, curve in zip(self.names, curves, strict=True)
        ]
        key, present = f"map{round(100 * self.iou)}", [entry["ap"] for entry in classes if entry["truths"]]
        return {
            key: float(np.mean([entry["ap"] for entry in classes])),
            f"{key}_with_truths": float(np.mean(present)) if present else None,
            "classes_without_truths": len(classes) - len(present),
            "points": points,
            "pictures": self.pictures,
            "threshold": self.threshold,
            **whole.counts(self.threshold),
            "classes": classes,
        }


def score_detector(
    model: Model,
    samples: Sequence[DetectorSample],
    iou: float = 0.5,
    threshold: float = 0.25,
    track: Track | None = None,
    *,
    nms: float = NMS,
    tile: bool = False,
    c_counts: bool = False,
    diagnoses: list[Diagnosis] | None = None,
) -> DetectorScores:
    """Runs a detector on the samples and scores it.

    `c_counts` counts TP and FP as the C program does, where a worse detection can take a better one's truth.
    `diagnoses`, if given, gets each picture's.
    """
    scores = DetectorScores(model.names, iou, threshold)
    paths = [sample.path for sample in samples]
    frames = model.stream(paths, min(LOWEST_SCORE, threshold), 0 if c_counts else nms, tile=tile)
    for frame, sample in zip(track(frames, len(samples)) if track else frames, samples, strict=True):
        found, order = frame.detections, None
        if c_counts:
            kept = suppress(found.relative, found.confidence, found.class_id, nms, model.heads.nms_exponent)
            found, order = found[kept], _c_ranks(found)[kept].argsort(kind="stable")
        elif len(sample.difficult) or len(sample.crowds):
            found = found[~_is_excused(found, sample, iou)]
        hits = scores.add(found, sample.labels, order)
        if diagnoses is not None:
            diagnoses.append(Diagnosis.of(sample.path, found, sample.labels, hits, iou))
    return scores


def _is_excused(found: Detections, sample: DetectorSample, iou: float) -> Array:
    """Which detections count neither way: those of a difficult object, as in VOC, or in a crowd, as in COCO."""

    def ious(labels: Labels) -> Array:
        return np.asarray(overlap(found.relative, labels[:, 1:]) * (found.class_id[:, None] == labels[:, 0]))

    best, difficult = (ious(labels).max(1, initial=0) for labels in (sample.labels, sample.difficult))
    areas, crowds = found.relative[:, 2:].prod(1, keepdims=True), ious(sample.crowds)
    shared = crowds / (1 + crowds) * (areas + sample.crowds[:, 3:].prod(1))
    return np.asarray((difficult > np.maximum(best, iou)) | ((best <= iou) & (shared > iou * areas).any(1)))


def _c_ranks(found: Detections) -> Array:
    """Where the C program's NMS leaves each box: it sorts all by each class's score in turn, the last class last."""
    boxes, box = np.unique(found.relative, axis=0, return_inverse=True)
    scores = np.zeros((len(found.names), len(boxes)), np.float32)
    scores[found.class_id, box.ravel()] = found.confidence
    return np.lexsort(-scores).argsort()[box.ravel()]
