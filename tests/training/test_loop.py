"""Whole runs learn, and survive what goes wrong on the way."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet import DusknetError, cli
from dusknet.data.adapt import TEMPLATES
from dusknet.formats.weights import read_weights

from runs import CLASSIFIER, YOLO, cfg_for, training
from support import (
    architecture,
)


@pytest.mark.parametrize(
    ("head", "metric"),
    [
        (YOLO, "map50"),
        (
            "[conv] filters=11 activation=linear [Gaussian_yolo] classes=2 anchors=16,16 jitter=0.1 "
            "iou_loss=giou iou_normalizer=0.2 uc_normalizer=0.1 max_delta=2",
            "map50",
        ),
        (
            "[conv] filters=7 activation=linear [region] classes=2 anchors=2,2 jitter=0.1 softmax=1 object_scale=5",
            "map50",
        ),
        (CLASSIFIER, "top1"),
    ],
    ids=["yolo", "Gaussian_yolo", "region", "classifier"],
)
@pytest.mark.parametrize("engine", ["native", "torch"])
def test_it_learns_and_eval_agrees(data, head, metric, engine, capsys):
    data.write_text(data.read_text().replace("savelast=5", "savelast=100"))
    cfg_for(300, head, "max_crop=70")
    assert cli.run(f"train set.data --cfg net.cfg --seed 1 --threads 1 --device cpu --engine {engine}".split()) == 0
    assert "backup/net_final.weights" in capsys.readouterr().out.replace(os.sep, "/")
    rows = list(csv.DictReader(Path("backup/net_metrics.csv").read_text().splitlines()))
    assert [int(row["iteration"]) for row in rows] == list(range(1, 301))
    assert cli.run("eval set.data --cfg net.cfg --weights backup/net_best.weights --json s.json --plots p".split()) == 0
    score = json.loads(Path("s.json").read_text())[metric]
    assert score == pytest.approx(max(float(row[metric] or 0) for row in rows), abs=1e-5)
    assert score > 0.9
    assert read_weights(Path("backup/net_final.weights")).seen == 300 * 8
    for picture in ("backup/net_chart.png", "backup/net_batch.jpg", "p/confusion.png"):
        assert np.asarray(Image.open(picture)).std() > 0


def test_a_non_finite_loss_is_never_saved(data):
    cfg = cfg_for(60, CLASSIFIER, "policy=steps steps=12 scales=1e30")
    with pytest.raises(DusknetError, match="lower learning_rate"):
        list(training(data, cfg))
    assert read_weights(Path("backup/net_last.weights")).seen == 10 * 8
    dusknet.load(cfg, "backup/net_last.weights")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("variance", "size"), [(1, 88), (1, 100), (-1, 0)], ids=["huge", "infinite", "NaN"])
def test_an_overflow_in_validation_scores_zero_and_ends_nothing(data, monkeypatch, variance, size):
    """Early in a run, the running statistics can be far from those of any batch."""
    run = training(data, cfg_for(110))
    arrays = run.network.arrays
    wrong = {
        "layers.4.variance": np.full(16, variance, np.float32),
        "layers.5.bias": np.float32([0, 0, size, 0, 9, 9, 9]),
    }
    assert wrong.keys() <= arrays().keys()
    monkeypatch.setattr(run.network, "arrays", lambda: arrays() | wrong)
    assert {step.iteration: step.score for step in run if step.score is not None} == {100: 0, 110: 0}


@pytest.mark.parametrize("name", TEMPLATES)
def test_new_writes_a_cfg_that_trains(data, name, capsys):
    assert cli.run(["new", "set.data", "--cfg", name, "--size", "96x64", "--iterations", "2"]) == 0
    described = architecture("set.cfg")
    assert (described.classes, described.size()) == (2, (96, 64))
    assert all(18 <= value <= 33 for head in described.heads.values() for value in head.anchors[::2])
    assert len(list(training(data, Path("set.cfg")))) == 2
    assert cli.run(["new", "set.data"]) == 1
    assert "set.cfg exists" in capsys.readouterr().err


def test_a_picture_that_vanishes_does_not_cost_the_training(data):
    with pytest.raises(DusknetError, match="images"):
        for progress in training(data, cfg_for(9)):
            if progress.iteration == 2:
                shutil.rmtree("images")
    assert read_weights(Path("backup/net_last.weights")).seen == 3 * 8
