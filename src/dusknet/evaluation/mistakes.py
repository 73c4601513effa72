"""Why a detector loses mAP, by the method of TIDE (Bolya et al., 2020), and which labels may be at fault."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dusknet.evaluation.curve import Curve
from dusknet.formats.labels import Labels
from dusknet.graph.ops import Array
from dusknet.vision.boxes import corners, overlap
from dusknet.vision.detections import Detections

SUSPECT_MARGIN = 0.5
"""A label is suspect if the model is more confident of another answer by this much."""
_BACKGROUND_IOU = 0.1
"""TIDE's background threshold: a detection that overlaps no truth by this much is on the background."""
_UNLABELLED_IOU = 0.3
"""A detection that overlaps no truth by more is of another object than theirs. In a crowd, neighbours pass 0.1."""

Entry = dict[str, Any]
"""A part of the report, as JSON values."""


class Kind(IntEnum):
    """What a detection turned out to be, or that a truth has none."""

    hit = 0
    wrong_class = 1
    loose_box = 2
    both = 3
    """A wrong class and a loose box."""
    duplicate = 4
    background = 5
    missed = 6


MISTAKES = list(Kind)[1:]


class Diagnosis(NamedTuple):
    """One picture's detections, best first, each with its kind and the truth that it aimed at."""

    path: Path
    found: Detections
    labels: Labels
    kinds: Array
    truths: Array
    """The index in `labels` of each detection's truth. It has no meaning on the background."""

    @classmethod
    def of(cls, path: Path, found: Detections, labels: Labels, hits: Array, iou: float) -> "Diagnosis":
        """Gives each detection the first kind that fits it, in TIDE's order."""
        ious = np.zeros((len(found), len(labels) + 1), np.float32)  # so that a picture without truths has a column
        ious[:, :-1] = overlap(found.relative, labels[:, 1:])
        own = ious * (found.class_id[:, None] == np.append(labels[:, 0], -1))
        best_own, best_other = own.max(1), (other := ious - own).max(1)
        tests = {
            Kind.hit: hits,
            Kind.loose_box: (best_own >= _BACKGROUND_IOU) & (best_own <= iou),
            Kind.wrong_class: best_other > iou,
            Kind.duplicate: best_own > iou,
            Kind.both: best_other >= _BACKGROUND_IOU,
        }
        kinds = np.select(list(tests.values()), list(tests), Kind.background).astype(np.int8)
        truths = np.where((kinds == Kind.wrong_class) | (kinds == Kind.both), other.argmax(1), own.argmax(1))
        return cls(path, found, labels, kinds, truths)

    def missed(self, threshold: float) -> Array:
        """The classes and boxes of the truths that no detection above `threshold` hits, or nearly hits."""
        aimed = (self.kinds <= Kind.loose_box) & (self.found.confidence > threshold)
        return np.delete(self.labels, self.truths[aimed], axis=0)

    def mendable(self) -> Array:
        """Which detections mending makes hits: the best wrong class or loose box of each truth that has no hit."""
        has_hit = np.zeros(len(self.labels) + 1, bool)
        has_hit[self.truths[self.kinds == Kind.hit]] = True
        near = np.flatnonzero((self.kinds <= Kind.loose_box) & ~has_hit[self.truths])
        mendable = np.zeros(len(self.kinds), bool)
        mendable[near[np.unique(self.truths[near], return_index=True)[1]]] = True
        return mendable


def map_gains(pictures: Sequence[Diagnosis], classes: int, points: int = 0) -> dict[Kind, float]:
    """How much the mAP would rise if one kind of mistake were mended, and the others stayed.

    A wrong class or a loose box becomes a hit, unless its truth has one. Other false boxes go, and so do missed truths.
    """

    def columns(picture: Diagnosis) -> tuple[Array, ...]:
        true_class = np.append(picture.labels[:, 0], 0)[picture.truths]
        return picture.found.confidence, picture.found.class_id, true_class, picture.kinds, picture.mendable()

    def by_class(labels: Sequence[Labels]) -> Array:
        return np.bincount(np.concatenate(labels)[:, 0].astype(int), minlength=classes)

    rows = list(map(np.concatenate, zip(*map(columns, pictures), strict=True)))
    order = np.argsort(-rows[0], kind="stable")
    scores, found_class, true_class, kinds, mendable = (column[order] for column in rows)
    truths, missed = by_class([p.labels for p in pictures]), by_class([p.missed(0) for p in pictures])

    def mean_ap(mended: Kind | None) -> float:
        is_mended = kinds == mended
        hits = (kinds == Kind.hit) | (is_mended & mendable)
        ids = np.where(is_mended, true_class, found_class).astype(np.min_scalar_type(classes))
        kept = np.flatnonzero(hits | ~is_mended)
        kept = kept[np.argsort(ids[kept], kind="stable")]
        parts = np.split(kept, np.searchsorted(ids[kept], np.arange(1, classes)))
        counts = truths - missed if mended is Kind.missed else truths
        curves = (Curve(scores[part], hits[part], int(count)) for part, count in zip(parts, counts, strict=True))
        return float(np.mean([curve.average_precision(points) for curve in curves]))

    unmended = mean_ap(None)
    return {kind: mean_ap(kind) - unmended for kind in MISTAKES}


def describe(picture: Diagnosis, names: Sequence[str], threshold: float) -> Entry:
    """A picture's hits and mistakes above a confidence."""
    found, labels, boxes = picture.found, _labels(picture.labels, picture, names), []
    for row in np.flatnonzero(found.confidence > threshold).tolist():
        kind = Kind(picture.kinds[row])
        label = {} if kind in (Kind.hit, Kind.background) else {"label": labels[picture.truths[row]]}
        boxes.append({"kind": kind.name, **_detection(found, row, names), **label})
    boxes += [{"kind": Kind.missed.name, **label} for label in _labels(picture.missed(threshold), picture, names)]
    return {
        "path": str(picture.path),
        "mistakes": [box for box in boxes if box["kind"] != Kind.hit.name],
        "hits": [box for box in boxes if box["kind"] == Kind.hit.name],
    }


def suspects(picture: Diagnosis, names: Sequence[str]) -> Iterator[Entry]:
    """The confident detections that have no label, or whose label is of a class that the model hardly sees there."""
    found, is_hit = picture.found, picture.kinds == Kind.hit
    for row in np.flatnonzero(~is_hit & (found.confidence > SUSPECT_MARGIN)).tolist():
        ious = np.append(overlap(found.relative[row, None], picture.labels[:, 1:]), 0)
        truth, entry = int(ious.argmax()), {"path": str(picture.path), **_detection(found, row, names)}
        if ious[truth] <= _UNLABELLED_IOU:
            yield {"kind": "missing_label", **entry, "margin": entry["confidence"]}
        elif ious[truth] > 0.5 and picture.labels[truth, 0] != found.class_id[row]:
            margin = float(found.confidence[row] - found.confidence[is_hit & (picture.truths == truth)].sum())
            if margin > SUSPECT_MARGIN:
                (label,) = _labels(picture.labels[truth, None], picture, names)
                yield {"kind": "wrong_label", **entry, "label": label, "margin": round(margin, 4)}


def _detection(found: Detections, row: int, names: Sequence[str]) -> Entry:
    return {
        "class": names[found.class_id[row]],
        "confidence": round(float(found.confidence[row]), 4),
        "xyxy": [round(edge, 1) for edge in found.xyxy[row].tolist()],
    }


def _labels(labels: Labels, picture: Diagnosis, names: Sequence[str]) -> list[Entry]:
    boxes = (corners(labels[:, 1:].astype(float)) * (picture.found.size * 2)).round(1).tolist()
    return [{"class": names[int(class_id)], "xyxy": box} for class_id, box in zip(labels[:, 0], boxes, strict=True)]
