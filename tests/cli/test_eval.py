"""dusknet eval."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet import cli

from sample_data import data_file, write, write_picture
from support import (
    photo,
    write_detector,
    write_model,
)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("blind", [False, True])
def test_a_model_scores_1_on_its_own_boxes_whatever_the_file_names(tmp_path, blind):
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


EVAL = "eval obj.data --weights net.weights --json out.json --plots plots".split()


def test_classes_without_truths_are_mentioned(capsys):
    found = dusknet.load(*write_detector(".")).detect(write_picture("set/a.png"), 0.005)
    np.savetxt("set/a.txt", np.column_stack([found.class_id, found.relative])[found.class_id == 0])
    data_file(valid="set")
    assert cli.run(EVAL) == 0
    assert "1 class without truths as 0. Over the 1 class with truths, it is 1.0000." in capsys.readouterr().out
    report = json.loads(Path("out.json").read_text())
    assert (report["map50"], report["map50_with_truths"]) == (0.5, 1)


@pytest.mark.parametrize("name", ["out.json", "plots/confusion.png", "plots/precision_recall.png"])
def test_only_unchanged_results_are_replaced(name, capsys):
    write_detector(".")
    write_picture("set/a.png")
    data_file(valid="set")
    assert (cli.run(EVAL), cli.run([*EVAL, "--iou", "0.1"])) == (0, 0)
    write(name, '{"map50": "mine"}')
    capsys.readouterr()
    assert cli.run(EVAL) == 1
    assert not capsys.readouterr().out
    assert Path(name).read_text() == '{"map50": "mine"}'


def test_annotations_take_the_place_of_labels():
    found = dusknet.load(*write_detector(".")).detect(write_picture("set/a.png", None), 0.005)
    stored = {
        "images": [{"id": "first", "file_name": "a.png"}],
        "categories": [{"id": index, "name": str(index)} for index in range(2)],
        "annotations": [{"image_id": "first", "category_id": int(found.class_id[0]), "bbox": found.xywh[0].tolist()}],
    }
    data_file(valid="set")
    assert cli.run([*EVAL, "--annotations", str(write("a.json", json.dumps(stored)))]) == 0
    assert json.loads(Path("out.json").read_text())["coco"]["ap50"] == pytest.approx(1)


def test_a_classifier_is_scored_by_its_labels_and_shown_by_its_names(capsys):
    model = dusknet.load(*write_model(".", "[conv] filters=2 [avgpool] [softmax]"))
    likeliest = int(model.probabilities(write_picture("a.png", None)).argmax())
    write(f"set/n{likeliest}/.keep", "")
    Path("a.png").rename(f"set/n{likeliest}/a.png")
    data_file(valid="set", classes=2, labels=write("ids", "n0\nn1\nn2"), names=write("shown", "cat\ndog\nrock"))
    assert cli.run(EVAL) == 0
    report = json.loads(Path("out.json").read_text())
    assert (report["top1"], [entry["name"] for entry in report["classes"]]) == (1, ["cat", "dog"])
    assert cli.run([*EVAL, "--coco"]) == 1
    assert "is for detectors" in capsys.readouterr().err
