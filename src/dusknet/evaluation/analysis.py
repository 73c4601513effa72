"""The part of the scores that says why: curves, confusions, kinds of mistake, worst pictures and suspect labels."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from dusknet.data.datasets import ClassifierSample
from dusknet.evaluation.classifier import ClassifierScores
from dusknet.evaluation.detector import DetectorScores
from dusknet.evaluation.mistakes import SUSPECT_MARGIN, Diagnosis, Entry, Kind, describe, map_gains, suspects

_STEPS = np.arange(51) / 50
"""The recalls, and the thresholds, at which curves are given."""


def analyse_detector(scores: DetectorScores, pictures: Sequence[Diagnosis], points: int) -> Entry:
    """Mistakes are counted above the threshold. Their gains, like the mAP, are from every detection."""
    names, (curves, _) = scores.names, scores.curves()
    described = [describe(picture, names, scores.threshold) for picture in pictures]
    counts = Counter((mistake["kind"], mistake["class"]) for picture in described for mistake in picture["mistakes"])
    mistakes = {}
    for kind, gain in map_gains(pictures, len(names), points).items():
        by_class = {name: counts[kind.name, name] for name in names if counts[kind.name, name]}
        mistakes[kind.name] = {"count": sum(by_class.values()), "map_gain": gain, "classes": by_class}
    return {
        "mistakes": mistakes,
        "confusion": _confusion(scores.confused, names),
        "curves": [
            {
                "name": name,
                "precision": curve.precision_at(_STEPS).round(3).tolist(),
                "f1": curve.f1_at(_STEPS).round(3).tolist(),
            }
            for name, curve in zip(names, curves, strict=True)
            if curve.truths
        ],
        "suspects": _by_margin(suspect for picture in pictures for suspect in suspects(picture, names)),
        "worst_pictures": sorted((p for p in described if p["mistakes"]), key=lambda p: -len(p["mistakes"])),
    }


def analyse_classifier(scores: ClassifierScores, samples: Sequence[ClassifierSample]) -> Entry:
    """A classifier's one kind of mistake is the wrong class, and its worst pictures are those of which it is surest."""
    wrong = _by_margin(
        {
            "path": str(sample.path),
            "class": scores.names[class_id],
            "confidence": round(confidence, 4),
            "label": {"class": scores.names[sample.class_id]},
            "margin": round(margin, 4),
        }
        for sample, (class_id, confidence, margin) in zip(samples, scores.answers, strict=True)
        if class_id != sample.class_id
    )
    kind = Kind.wrong_class.name
    return {
        "mistakes": {kind: {"count": len(wrong), "classes": dict(Counter(answer["class"] for answer in wrong))}},
        "confusion": _confusion(scores.confused, scores.names),
        "suspects": [{"kind": "wrong_label", **answer} for answer in wrong if answer["margin"] > SUSPECT_MARGIN],
        "worst_pictures": [{"path": a["path"], "mistakes": [{"kind": kind, **a}], "hits": []} for a in wrong],
    }


def _by_margin(entries: Iterable[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -entry["margin"])


def _confusion(confused: Mapping[tuple[int, int], int], names: Sequence[str]) -> list[Entry]:
    """The cells of the confusion matrix that are not 0. The background is None."""
    named = [*names, None]
    return [{"label": named[true], "class": named[found], "count": n} for (true, found), n in sorted(confused.items())]
