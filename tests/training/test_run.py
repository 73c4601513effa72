"""dusknet.train and the command over it, from a dataset alone to a folder that is complete."""

import json
import re
import shutil
from pathlib import Path

import pytest

import dusknet
from dusknet import DusknetError, DusknetWarning, cli

from runs import cfg_for, files_of
from sample_data import run_suggested

QUICK = {"size": (64, 64), "seed": 1, "threads": 1, "device": "cpu"}
WORDS = "--size 64 --seed 1 --threads 1 --device cpu".split()


def test_a_folder_without_validation_gives_a_complete_run(data, pretrained):
    shutil.copytree("images/train", "my set")
    shutil.copytree("labels/train", "my set", dirs_exist_ok=True)
    shutil.copy("set.names", "my set/classes.txt")
    seen = []
    run = dusknet.train("my set", epochs=40, progress=seen.append, **QUICK)
    assert (run.folder, run.is_finished) == (Path("runs/my set"), True)
    assert [figures.iteration for figures in seen] == list(range(1, seen[-1].iterations + 1))
    assert seen[-1].rate == 0
    assert run.score > 0.25  # the stand-in for a pretrained network is random
    train, valid = ({*(run.folder / f"my set_{split}.txt").read_text().splitlines()} for split in ("train", "valid"))
    assert (len(train | valid), bool(valid), train & valid) == (48, True, set())
    assert json.loads((run.folder / "my set_scores.json").read_text())["map50"] == run.score == run.scores.map50
    headline = f"mAP50 {run.score:.4f}"
    assert headline in run.report.read_text("utf-8") and headline in run._repr_html_() and "<img" in run._repr_html_()
    shutil.rmtree("my set")
    moved = dusknet.load(run.folder.rename("elsewhere"))
    assert (moved.names, moved.size) == (["red", "blue"], (64, 64))


@pytest.mark.parametrize("kind", ["detect", "classify"])
def test_the_last_line_works_as_typed(data, pretrained, capsys, kind):
    for path in Path("images/train").iterdir():
        (folder := Path("by class", path.stem.partition("_")[2])).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    assert cli.run(["train", "set.data" if kind == "detect" else "by class", "--epochs", "1", *WORDS]) == 0
    *_, report, last = capsys.readouterr().out.splitlines()
    assert Path(report.removeprefix("Report: ")).is_file()
    assert re.match(rf"Next: dusknet {kind} .* --model .?runs", last)
    assert run_suggested(last) == 0


def test_new_writes_the_recipe_that_train_follows(data, pretrained):
    assert cli.run("new set.data --size 64 --iterations 6".split()) == 0
    chosen = dusknet.train(data, epochs=1, **QUICK)
    given = dusknet.train(data, cfg="set.cfg", **QUICK | {"size": None})
    assert chosen.cfg.read_text() == given.cfg.read_text() == Path("set.cfg").read_text()
    assert files_of(chosen.folder) == files_of(given.folder)


def test_a_stopped_run_resumes_with_its_own_recipe(data, pretrained, capsys):
    whole, started = dusknet.train(data, epochs=2, backup="whole", **QUICK), []
    stop = {"on_start": started.append, "progress": lambda figures: figures.iteration == 4 and started[0].stop()}
    assert not dusknet.train(data, epochs=2, **stop, **QUICK).is_finished
    with pytest.raises(DusknetError, match="trains at 64x64"):
        dusknet.train(data, resume=True, size=(96, 96))
    resumed = dusknet.train(data, resume=True, threads=1, device="cpu")
    assert files_of(resumed.folder) == files_of(whole.folder)

    assert cli.run(["train", "set.data", "--resume", *WORDS]) == 0
    remedy = re.search("give (--resume .*)", capsys.readouterr().out)[1]
    assert cli.run(["train", "set.data", *remedy.split(), *WORDS]) == 0
    assert "24/24" in capsys.readouterr().out


def test_a_run_whose_time_is_up_still_ends_with_a_scored_model(data, pretrained):
    run = dusknet.train(data, time=1e-3, **QUICK)
    assert run.is_finished
    assert run.weights.name == "set_best.weights"
    assert run.model.names == ["red", "blue"]


def test_an_overwritten_run_keeps_its_cfg_and_can_be_the_start(data, pretrained):
    first = dusknet.train(data, epochs=1, **QUICK)
    with pytest.raises(DusknetError, match="earlier run"):
        dusknet.train(data, epochs=1, **QUICK)
    second = dusknet.train(data, model=first.folder, overwrite=True, epochs=1, **QUICK | {"size": (96, 64)})
    assert (dusknet.load(second.folder / "set_earlier_1").size, second.model.size) == ((64, 64), (96, 64))


def test_a_users_files_in_the_folder_are_never_replaced(data, pretrained):
    own = {Path("set.cfg"): "# mine", Path("net.names"): "mine", Path("net_train.txt"): "mine.jpg"}
    for path, text in own.items():
        path.write_text(text)
    with pytest.raises(DusknetError, match=r"set\.cfg is in the way"):
        dusknet.train(data, backup=".", **QUICK)
    cfg = cfg_for(2)
    own[cfg] = cfg.read_text()
    with pytest.warns(DusknetWarning, match="is not this run's"):
        assert dusknet.train(data, cfg=cfg, backup=".", device="cpu").model.names == ["red", "blue"]
    assert {path: path.read_text() for path in own} == own


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 1, "time": "1m"}, "not both"),
        ({"cfg": "net.cfg", "epochs": 1}, "change its max_batches"),
        ({"cfg": "net.cfg", "size": (32, 32)}, "change its width and height"),
        ({"epochs": 0}, "epochs is 0"),
        ({"epochs": 1.5}, "whole number"),
        ({"seed": -1}, "seed is -1"),
        ({"size": 320}, r"give \(width, height\)"),
    ],
)
def test_options_that_cannot_be_obeyed(data, pretrained, options, message):
    with pytest.raises(DusknetError, match=message):
        dusknet.train(data, **options)
    assert not Path("runs").exists()
