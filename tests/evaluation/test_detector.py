"""Darknet's mAP, against a worked case and the C program."""

import json

import numpy as np
import pytest

import dusknet
from dusknet.data.discovery import open_dataset
from dusknet.evaluation.detector import DetectorScores, score_detector

from support import (
    SHARED,
    needs_shared,
    real_model,
)

COCO80 = SHARED / "data" / "coco80"


def worked_case():
    """Class 0 has three truths, and by falling score: a hit, its duplicate, a miss, a hit. Class 1 is taken for 0."""
    names = ("a", "b", "unseen")
    truths = np.float32([[0, x, 0.5, 0.1, 0.1] for x in (0.1, 0.3, 0.5)] + [[1, 0.9, 0.5, 0.1, 0.1]])
    boxes = np.float32([[x, 0.5, 0.1, 0.1] for x in (0.1, 0.11, 0.9, 0.3)])
    scores = DetectorScores(names, threshold=0.5)
    scores.add(
        dusknet.Detections(boxes, np.float32([0.9, 0.8, 0.6, 0.2]), np.zeros(4, int), names, (9, 9), True), truths
    )
    scores.add(dusknet.Detections(boxes[:0], np.float32([]), np.zeros(0, int), names, (9, 9), True), truths[:0])
    return scores


def test_a_worked_case():
    scores = worked_case()
    report = scores.report()
    assert report["map50"] == pytest.approx((1 + 0.5) / 3 / 3)
    assert (report["map50_with_truths"], report["classes_without_truths"]) == (pytest.approx((1 + 0.5) / 3 / 2), 1)
    assert scores.report(11)["classes"][0]["ap"] == pytest.approx((4 + 3 * 0.5) / 11)
    assert scores.report(101)["classes"][0]["ap"] == pytest.approx((34 + 33 * 0.5) / 101)
    assert [report[key] for key in ("tp", "fp", "fn", "average_iou")] == pytest.approx([1, 2, 3, 1 / 3])
    assert report["best_f1"] == 0.5
    assert report["best_f1_threshold"] < 0.2
    assert scores.confused == {(0, 0): 1, (3, 0): 1, (1, 0): 1, (0, 3): 2}


def test_the_scores_of_several_ranks_add_up():
    scores = worked_case()
    scores.extend(worked_case())
    assert [scores.report()[key] for key in ("pictures", "tp", "fp", "fn")] == [4, 2, 4, 6]
    assert scores.confused[0, 3] == 4


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_map_is_the_c_programs(name):
    expected = json.loads((COCO80 / "expected" / f"{name}.json").read_text())
    report = score_detector(
        real_model(name), open_dataset(COCO80 / "coco80.data").detector_samples("valid", 80), c_counts=True
    ).report()
    print(name, *(f"{key} {report[key]:.4g} ({expected[key]:.4g})" for key in ("map50", "tp", "fp", "fn")))
    assert report["map50"] == pytest.approx(expected["map50"], abs=0.003)
    assert [report[key] for key in ("tp", "fp", "fn")] == pytest.approx(
        [expected[k] for k in ("tp", "fp", "fn")], abs=5
    )
