"""Whole runs: they learn, they can be stopped in any way and resumed, and they lose nothing."""

import csv
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import dusknet
from dusknet import DusknetError, cli
from dusknet.data.adapt import TEMPLATES
from dusknet.formats.files import replacing
from dusknet.formats.weights import read_weights
from dusknet.inference.generate import generate
from dusknet.training.transfer import fitting_arrays
from dusknet.vision.boxes import corners

from runs import BODY, CLASSIFIER, COLOURS, CONV, YOLO, cfg_for, files_of, losses_in, training
from support import architecture, write_model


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
    for picture in ("backup/chart.png", "backup/net_batch.jpg", "p/confusion.png"):
        assert np.asarray(Image.open(picture)).std() > 0


@pytest.mark.parametrize("net", ["", "mosaic=1", "letter_box=1 mosaic=1", "blur=1 flip=0", "contrastive=1"])
def test_boxes_stay_on_their_objects(data, net):
    task = training(data, cfg_for(500, f"{YOLO} resize=1.5 random=1", f"{net} exposure=1 resize_step=16")).task
    sizes = set()
    for iteration in range(1, 120, 7):
        for x, truth in task.batches(0, iteration):
            sizes.add(x.shape[2:])
            for pixels, rows in zip(x.permute(0, 2, 3, 1).numpy().astype(int), truth.numpy(), strict=True):
                coloured = np.stack([np.abs(pixels - colour).max(2) < 40 for colour in COLOURS])
                boxes = corners(rows[:, :4]) * (pixels.shape[1::-1] * 2)
                covered = np.zeros_like(coloured)
                for (left, top, right, bottom), class_id in zip(
                    boxes.round().astype(int), rows[:, 4].astype(int), strict=True
                ):
                    assert coloured[class_id, top + 2 : max(0, bottom - 2), left + 2 : max(0, right - 2)].all()
                    covered[class_id, max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = True
                assert not (coloured & ~covered)[:, 2:-2, 2:-2].sum() > 25  # but for slivers too thin to learn
    assert len(sizes) > 2


@pytest.mark.parametrize("way", ["mixup", "cutmix", "mosaic"])
def test_mixed_pictures_have_the_labels_of_their_pixels(data, way):
    for path in Path("images").rglob("*.png"):
        Image.new("RGB", (64, 48), (200, 0, 0) if "red" in path.name else (0, 0, 200)).save(path)
    task = training(data, cfg_for(9, CLASSIFIER, f"{way}=1 exposure=1 angle=20 aspect=1.3")).task
    x, truth = map(torch.cat, zip(*(batch for i in range(1, 9) for batch in task.batches(0, i)), strict=True))
    assert torch.allclose(x[:, ::2].float().mean((2, 3)) / 200, truth, atol=0.01)
    assert ((truth > 0.05) & (truth < 0.95)).any()


@pytest.mark.parametrize(
    ("net", "engine"), [("mosaic=1 ema_alpha=0.9", "native"), ("adam=1 learning_rate=0.001", "torch")]
)
def test_a_resumed_run_is_the_unbroken_one(data, net, engine):
    cfg = cfg_for(24, f"{YOLO} random=1", f"{net} resize_step=16")
    list(training(data, cfg, backup=Path("whole"), engine=engine))
    for last, seed in ((7, 1), (16, 99), (24, None)):  # the seed that counts is the stored one
        run = training(data, cfg, resume=True, seed=seed, engine=engine)
        for progress in run:
            if progress.iteration == last - 1:
                run.stop()
        assert run.state.iteration == last
    assert files_of("backup") == files_of("whole")
    assert losses_in("backup") == losses_in("whole")
    assert list(training(data, cfg, weights=Path("backup/net_last.weights"))) == []
    list(training(data, cfg, backup=Path("other"), seed=2))
    assert files_of("other")["net_final.weights"] != files_of("whole")["net_final.weights"]


def start_training():
    words = ["train", "set.data", "--cfg", "net.cfg", "--seed", "1", "--threads", "1", "--device", "cpu", "--resume"]
    process = subprocess.Popen([sys.executable, "-m", "dusknet", *words], stdout=subprocess.PIPE, text=True)
    assert any("loss" in line for line in process.stdout)
    return process


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
def test_signals_lose_nothing(data):
    data.write_text(data.read_text().replace("savelast=5", "savelast=1"))
    cfg, rng = cfg_for(24), random.Random(0)
    list(training(data, cfg, backup=Path("whole")))
    for number in (signal.SIGINT, signal.SIGTERM, *[signal.SIGKILL] * 3):
        with start_training() as process:
            time.sleep(rng.uniform(0, 0.3) * (number == signal.SIGKILL))
            process.send_signal(number)
            assert process.wait(60) in (-signal.SIGKILL, 0) or "Stopped after" in process.stdout.read()
        dusknet.load(cfg, "backup/net_last.weights")
        if Path("backup/net_final.weights").exists():
            break
    list(training(data, cfg, resume=True))
    assert files_of("backup") == files_of("whole")
    assert losses_in("backup") == losses_in("whole")


@pytest.mark.parametrize("failing", range(5, 16))
def test_a_disk_that_fills_at_any_write_loses_nothing(data, monkeypatch, failing):
    cfg, replace, writes = cfg_for(12), Path.replace, iter(range(10**6))
    list(training(data, cfg, backup=Path("whole")))

    def filling(draft, path):
        if next(writes) >= failing:
            raise OSError(28, "No space left on device")
        return replace(draft, path)

    with monkeypatch.context() as patch, pytest.raises(DusknetError, match="No space left"):
        patch.setattr(Path, "replace", filling)
        list(training(data, cfg))
    for name in files_of("backup"):
        dusknet.load(cfg, Path("backup", name))
    list(training(data, cfg, resume=True))
    assert files_of("backup") == files_of("whole")
    assert not list(Path("backup").glob(".*"))


def test_drafts_that_a_kill_left_are_removed(data):
    writers = [
        replacing(Path("backup", name)) for name in ("net_last.safetensors", "net_1000.weights", "o_last.weights")
    ]
    drafts = [writer.__enter__() for writer in writers]
    for draft in drafts:
        draft.touch()
    training(data, cfg_for(2))
    assert [draft.exists() for draft in drafts] == [False, False, True]


@pytest.mark.parametrize(("line", "expected"), [("", [100, 201]), ("savelast=100", [100, 200, 201])])
def test_quick_runs_save_less_often_unless_told(data, monkeypatch, line, expected):
    monkeypatch.setattr("dusknet.training.loop._SECONDS_BETWEEN_SAVES", 3600)
    data.write_text(data.read_text().replace("savelast=5", line))
    run = training(data, cfg_for(201, CLASSIFIER), validate=False)
    assert [progress.iteration for progress in run if run.folder.last in run.saved] == expected


def test_a_new_run_does_not_replace_an_earlier_one(data):
    cfg = cfg_for(2)
    list(training(data, cfg))
    earlier = files_of("backup")
    for options in (
        {},
        {"weights": Path("backup/net_best.weights")},
        {"weights": Path("backup/net_last.weights"), "clear": True},
    ):
        with pytest.raises(DusknetError, match="earlier run; go on with --resume"):
            training(data, cfg, **options)
    assert files_of("backup") == earlier
    assert len(list(training(data, cfg, seed=5, overwrite=True))) == 2
    assert files_of("backup") != earlier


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


def test_without_its_state_a_run_goes_on_from_the_header(data):
    list(training(data, cfg_for(6)))
    Path("backup/net_last.safetensors").unlink()
    assert [progress.iteration for progress in training(data, cfg_for(8), resume=True)] == [7, 8]


def test_starting_from_other_classes_or_a_backbone(data):
    Path("old").mkdir()
    _, whole = write_model("old", f"{BODY} [conv] filters=85 [yolo] classes=80")
    whole = whole.rename("coco.weights")
    run = training(data, cfg_for(2), weights=whole)
    assert run.notes == ["Starting from coco.weights; new are the layers 5"]
    assert (run.network.arrays()["layers.0.bias"] == read_weights(whole).values[:16]).all()
    _, backbone = write_model("old", f"{CONV} {CONV}")
    assert {name.split(".")[1] for name in fitting_arrays(run.architecture, read_weights(backbone))} == {"0", "1"}
    whole.write_bytes(whole.read_bytes()[:-400])
    with pytest.raises(DusknetError, match="for another cfg"):
        training(data, cfg_for(2), weights=whole)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        ("learning_rate=0,001", r"net\.cfg:5: .*decimals with a point"),
        ("adversarial_lr=1", "not supported"),
        ("subdivisions=99", "from 1 to batch"),
    ],
)
def test_recipes_are_checked_first(data, net, message):
    with pytest.raises(DusknetError, match=message):
        training(data, cfg_for(2, net=net))
    assert not Path("backup").exists()


@pytest.mark.parametrize("name", TEMPLATES)
def test_new_writes_a_cfg_that_trains(data, name, capsys):
    assert cli.run(["new", "set.data", "--cfg", name, "--size", "96x64", "--iterations", "2"]) == 0
    described = architecture("set.cfg")
    assert (described.classes, described.size()) == (2, (96, 64))
    assert all(18 <= value <= 33 for head in described.heads.values() for value in head.anchors[::2])
    assert len(list(training(data, Path("set.cfg")))) == 2
    assert cli.run(["new", "set.data"]) == 1
    assert "set.cfg exists" in capsys.readouterr().err


def test_a_character_model_learns_its_text(tmp_path, capsys):
    (tmp_path / "text").write_text("darknet at dusk. " * 40)
    cfg = tmp_path / "net.cfg"
    words = "[net] inputs=128 time_steps=12 batch=8 max_batches=150 adam=1 learning_rate=0.02 [lstm] output=32"
    cfg.write_text("\n".join(f"{words} [connected] output=128 activation=linear [softmax] [cost]".split()))
    losses = [progress.loss for progress in training(tmp_path / "text", cfg, backup=tmp_path)]
    assert losses[-1] < losses[0] / 10
    weights = tmp_path / "net_final.weights"
    assert bytes(generate(dusknet.load(weights), b"darkn", 11, temperature=0)) == b"et at dusk."
    assert (
        cli.run(["generate", "--weights", str(weights), "--prompt", "at d", "--length", "3", "--temperature", "0"]) == 0
    )
    assert capsys.readouterr().out == "at dusk\n"
