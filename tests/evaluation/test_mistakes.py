"""The kinds of mistake, their gains, and suspect labels."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from dusknet import Detections
from dusknet.evaluation.analysis import analyse_detector
from dusknet.evaluation.detector import DetectorScores
from dusknet.evaluation.mistakes import Diagnosis

NAMES = ["cat", "dog", "bird"]


def analysed(pictures, threshold=0.25):
    """Each picture is its truths (class, x, y, w, h) and its detections (class, x, y, w, h, score), best first."""
    scores, diagnoses = DetectorScores(NAMES, threshold=threshold), []
    for number, (truths, rows) in enumerate(pictures):
        labels, rows = np.array(truths, np.float32).reshape(-1, 5), np.array(rows, np.float32).reshape(-1, 6)
        found = Detections(rows[:, 1:5], rows[:, 5], rows[:, 0].astype(int), NAMES, (200, 100))
        diagnoses.append(Diagnosis.of(Path(str(number)), found, labels, scores.add(found, labels), 0.5))
    return scores.report() | analyse_detector(scores, diagnoses, 0)


def box(class_id, x, *score, y=0.5):
    return class_id, x, y, 0.1, 0.1, *score


def test_one_mistake_of_each_kind():
    truths = [box(0, 0.1), box(0, 0.3), box(0, 0.5), box(0, 0.7), box(1, 0.9)]
    found = [box(0, 0.5, 0.95, y=0.1), box(0, 0.1, 0.9), box(0, 0.11, 0.8), box(1, 0.3, 0.7), box(0, 0.55, 0.6)]
    report = analysed([([], []), (truths, [*found, box(2, 0.75, 0.4), box(1, 0.9, 0.3)])])
    (picture,) = report["worst_pictures"]
    kinds = ["background", "duplicate", "wrong_class", "loose_box", "both", "missed"]
    assert [mistake["kind"] for mistake in picture["mistakes"]] == kinds
    assert (picture["path"], len(picture["hits"]), picture["mistakes"][-1]["xyxy"]) == ("1", 2, [130, 45, 150, 55])
    # Cats come as wrong, right, wrong, wrong, of 4 truths; dogs as wrong, right, of 1.
    gains = dict(zip(kinds, [1 / 8, 0, 1 / 8 + 1 / 2, 1 / 8, 0, 1 / 6 - 1 / 8], strict=True))
    assert {kind: 3 * row["map_gain"] for kind, row in report["mistakes"].items()} == pytest.approx(gains)
    assert report["mistakes"]["wrong_class"]["classes"] == {"dog": 1}
    cat, dog, _ = report["classes"]
    assert (cat["best_f1"], cat["best_f1_threshold"], dog["best_f1"]) == pytest.approx((1 / 3, 0.85, 2 / 3))


def iou(a, b):
    sides = [
        max(0, min(a[i] + a[i + 2] / 2, b[i] + b[i + 2] / 2) - max(a[i] - a[i + 2] / 2, b[i] - b[i + 2] / 2))
        for i in (1, 2)
    ]
    return sides[0] * sides[1] / (a[3] * a[4] + b[3] * b[4] - sides[0] * sides[1])


def judged(truths, found):
    """TIDE's rules, a box at a time: the kind, class, score and truth of each detection, and of each missed truth."""
    verdicts = []
    for row in found:
        own, mine = max([(iou(row, t), t) for t in truths if t[0] == row[0]], default=(0, None))
        other, theirs = max([(iou(row, t), t) for t in truths if t[0] != row[0]], default=(0, None))
        if own > 0.5 and not any(kind == "hit" and truth == mine for kind, _, _, truth in verdicts):
            kind, truth = "hit", mine
        elif 0.1 <= own <= 0.5:
            kind, truth = "loose_box", mine
        elif other > 0.5:
            kind, truth = "wrong_class", theirs
        else:
            kind, truth = "duplicate" if own > 0.5 else "both" if other >= 0.1 else "background", None
        verdicts.append((kind, row[0], row[5], truth))
    return verdicts + [("missed", t[0], 0, t) for t in truths if all(t != verdict[3] for verdict in verdicts)]


def mean_ap(pictures, mended):
    verdicts, rows = [verdict for picture in pictures for verdict in judged(*picture)], []
    counts = Counter(truth[0] for truths, _ in pictures for truth in truths)
    for kind, class_id, score, truth in verdicts:
        rivals = [(other == "hit", its_score) for other, _, its_score, its in verdicts if truth and its == truth]
        if kind == "missed":
            counts[class_id] -= kind == mended
        elif kind != mended:
            rows.append((score, class_id, kind == "hit"))
        elif rivals and max(rivals) == (False, score):
            rows.append((score, truth[0], True))
    total = 0
    for class_id in range(len(NAMES)):
        hits = [hit for _, its, hit in sorted(rows, reverse=True) if its == class_id]
        precisions = [sum(hits[: n + 1]) / (n + 1) for n in range(len(hits))]
        total += sum(max(precisions[n:]) / counts[class_id] for n, hit in enumerate(hits) if hit)
    return total / len(NAMES)


@pytest.mark.parametrize("seed", range(4))
def test_counts_and_gains_agree_with_a_count_by_hand(seed):
    random, pictures = np.random.default_rng(seed), []
    for _ in range(40):
        truths = [(random.integers(3), *random.uniform(0.1, 0.9, 2), 0.2, 0.3) for _ in range(random.integers(5))]
        aims = [truth for truth in [*truths, box(0, random.random())] for _ in range(random.integers(4))]
        found = [
            (
                t[0] if random.random() < 0.7 else random.integers(3),
                *random.normal(t[1:3], 0.04),
                *t[3:],
                random.random(),
            )
            for t in aims
        ]
        pictures.append((truths, sorted(found, key=lambda row: -row[5])))
    report = analysed(pictures)
    counts = Counter(v[0] for truths, found in pictures for v in judged(truths, [f for f in found if f[5] > 0.25]))
    assert report["map50"] == pytest.approx(mean_ap(pictures, None)) and counts.pop("hit") == report["tp"]
    assert {kind: row["count"] for kind, row in report["mistakes"].items()} == counts
    for kind, row in report["mistakes"].items():
        assert report["map50"] + row["map_gain"] == pytest.approx(mean_ap(pictures, kind))
    for row in report["classes"]:
        at_best = analysed(pictures, row["best_f1_threshold"])["classes"][NAMES.index(row["name"])]
        curve = report["curves"][NAMES.index(row["name"])]
        assert at_best["f1"] == pytest.approx(row["best_f1"]) and max(curve["f1"]) <= round(row["best_f1"], 3)


def test_suspects_are_confident_boxes_without_a_label_or_against_one():
    truths = [box(0, 0.1), box(1, 0.4), box(1, 0.6), box(0, 0.8)]
    beside_a_neighbour, relabelled, loose = box(0, 0.17, 0.8), box(0, 0.4, 0.99), box(0, 0.84, 0.7)
    undecided, faint = [box(0, 0.6, 0.95), box(1, 0.6, 0.9)], [box(2, 0.5, 0.4, y=0.1), box(1, 0.4, 0.1)]
    report = analysed([(truths, [relabelled, *undecided, box(0, 0.1, 0.85), beside_a_neighbour, loose, *faint])])
    suspects = [(s["kind"], s["margin"], s.get("label", {}).get("class")) for s in report["suspects"]]
    assert suspects == [("wrong_label", 0.89, "dog"), ("missing_label", 0.8, None)]


def test_no_threshold_parts_equal_scores():
    (cat, *_) = analysed([([box(0, 0.1)], [box(0, 0.1, 1), box(0, 0.5, 1), box(0, 0.8, 0.5)])])["classes"]
    assert (cat["best_f1"], cat["best_f1_threshold"]) == pytest.approx((2 / 3, 0.75))
