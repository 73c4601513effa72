"""Scores, against hand-worked cases, the C program and pycocotools."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import dusknet
from dusknet import cli
from dusknet.data.datasets import DataFile
from dusknet.evaluation import coco, plots
from dusknet.evaluation.detector import DetectorScores, score_detector

from support import SHARED, needs_shared, photo, real_model, write_detector

COCO80 = SHARED / "data" / "coco80"


def worked_case(names=("a", "b", "unseen")):
    """Class 0 has three truths, and by falling score: a hit, its duplicate, a miss, a hit. Class 1 is taken for 0."""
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
    assert scores.report(11)["classes"][0]["ap"] == pytest.approx((4 + 3 * 0.5) / 11)
    assert scores.report(101)["classes"][0]["ap"] == pytest.approx((34 + 33 * 0.5) / 101)
    assert [report[key] for key in ("tp", "fp", "fn", "average_iou")] == pytest.approx([1, 2, 3, 1 / 3])
    assert report["best_f1"] == 0.5
    assert report["best_f1_threshold"] < 0.2
    assert scores.confused == {(0, 0): 1, (3, 0): 1, (1, 0): 1, (0, 3): 2}


def test_names_on_plots_are_plain_text(tmp_path):
    scores = worked_case(["$\\bad{$", "_猫", "c"])
    plots.plot_curves(scores, tmp_path / "curves.png")
    plots.plot_confusion(scores.confused, scores.names, tmp_path / "confusion.png")
    assert [Image.open(path).format for path in tmp_path.iterdir()] == ["PNG", "PNG"]


@pytest.mark.parametrize("blind", [False, True])
def test_a_model_scores_1_on_its_own_boxes_whatever_the_file_names(tmp_path, monkeypatch, blind):
    monkeypatch.chdir(tmp_path)
    model = dusknet.load(*write_detector(tmp_path))
    (tmp_path / "set").mkdir()
    for seed, name in enumerate(["cat 1.png", "猫.png"]):
        Image.fromarray(photo(seed=seed)).save(tmp_path / "set" / name)
        found = model.detect(photo(seed=seed), 0.005)
        rows = np.column_stack([found.class_id, found.relative])
        np.savetxt((tmp_path / "set" / name).with_suffix(".txt"), rows[:1] if blind else rows)
    if blind:
        model.parameters["layers.3.bias"][:] = -50
        dusknet.layers.parameters.save(tmp_path / "net.weights", model.architecture.specs_at(None), model.parameters, 0)
    (tmp_path / "set.data").write_text("valid = set")
    assert cli.run("eval set.data --weights net.weights --coco --json out.json --plots plots".split()) == 0
    report = json.loads((tmp_path / "out.json").read_text())
    assert report["map50"] == (0 if blind else 1)
    assert (report["coco"]["ap50"] > 0) != blind


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_map_is_the_c_programs(name):
    expected = json.loads((COCO80 / "expected" / f"{name}.json").read_text())
    report = score_detector(
        real_model(name), DataFile(COCO80 / "coco80.data").boxed("valid", 80), c_counts=True
    ).report()
    print(name, *(f"{key} {report[key]:.4g} ({expected[key]:.4g})" for key in ("map50", "tp", "fp", "fn")))
    assert report["map50"] == pytest.approx(expected["map50"], abs=0.003)
    assert [report[key] for key in ("tp", "fp", "fn")] == pytest.approx(
        [expected[k] for k in ("tp", "fp", "fn")], abs=5
    )


@needs_shared
def test_coco_ap_is_that_of_the_usual_pycocotools_script():
    model, data = real_model("yolo-fastest-1.1"), DataFile(COCO80 / "coco80.data")
    pictures, truth = data.pictures("valid"), COCO(COCO80 / "instances.json")
    categories = sorted(truth.getCatIds())
    results = [
        {"image_id": int(frame.source.stem), "category_id": categories[c], "bbox": [x, y, r - x, b - y], "score": s}
        for frame in model.stream(pictures, 0.001, 0.6)
        for (x, y, r, b), c, s in zip(
            *(getattr(frame.detections, f).tolist() for f in ("xyxy", "class_id", "confidence")), strict=True
        )
    ]
    usual = COCOeval(truth, truth.loadRes(results), "bbox")
    usual.params.imgIds = [int(picture.stem) for picture in pictures]
    usual.evaluate()
    usual.accumulate()
    usual.summarize()
    ours = coco.score_coco(model, pictures, coco.from_json(COCO80 / "instances.json", pictures, model.names))
    assert list(ours.values()) == pytest.approx(usual.stats, abs=1e-9)
    from_labels = coco.score_coco(model, pictures, coco.from_labels(data.boxed("valid", 80), 80))
    assert from_labels["ap50"] == pytest.approx(ours["ap50"], abs=0.01)  # labels have no crowds
