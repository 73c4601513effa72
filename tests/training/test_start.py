"""Where a run starts, and what it takes over from an earlier one."""

import re
from pathlib import Path

import pytest

from dusknet import DusknetError, cli
from dusknet.formats.weights import read_weights
from dusknet.training.transfer import fitting_arrays

from runs import BODY, CLASSIFIER, CONV, cfg_for, files_of, losses_in, training
from support import write_model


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


def abandon(run):
    """Ends a run after one iteration without a save, as a kill does."""
    steps = iter(run)
    next(steps)
    steps.close()


def test_another_runs_last_weights_bring_neither_its_best_score_nor_its_rows(data):
    list(training(data, cfg_for(4, CLASSIFIER), backup=Path("first")))
    run = training(data, cfg_for(6, CLASSIFIER), weights=Path("first/net_last.weights"))
    assert (run.state.iteration, run.state.best) == (4, None)
    list(run)
    assert "net_best.weights" in files_of("backup")
    assert [row[0] for row in losses_in("backup")[1:]] == ["5", "6"]


def test_the_best_score_is_that_of_the_best_file_on_the_present_validation_set(data):
    *_, end = training(data, cfg_for(100, CLASSIFIER, "max_crop=70"), engine="torch")
    cfg = cfg_for(110, CLASSIFIER)
    assert training(data, cfg, resume=True).state.best == end.score > 0.9
    assert training(data, cfg, resume=True, validate=False).state.best is None
    Path("set.names").write_text("blue\nred\n")
    assert training(data, cfg, resume=True).state.best == pytest.approx(1 - end.score)
    Path("backup/net_best.weights").unlink()
    assert training(data, cfg, resume=True).state.best is None


@pytest.mark.parametrize("weights", [None, "net_best.weights", "net_last.weights"])
def test_an_overwriting_run_that_dies_early_is_the_one_that_resumes(data, weights):
    list(training(data, cfg := cfg_for(4)))
    earlier, options = files_of("backup"), {"seed": 2, "weights": weights and Path("backup", weights)}
    list(training(data, cfg, backup=Path("whole"), clear=True, **options))
    abandon(training(data, cfg, overwrite=True, clear=True, **options))
    assert len(list(training(data, cfg, resume=True, **options))) == 4
    assert files_of("backup") == files_of("whole")
    assert files_of("backup/net_earlier_1") == earlier


def test_a_state_file_whose_weights_were_deleted_is_not_resumed(data):
    list(training(data, cfg := cfg_for(7)))
    for name in files_of("backup"):
        Path("backup", name).unlink()
    assert training(data, cfg, resume=True).state.iteration == 0


def test_the_remedies_work_as_typed(data, capsys):
    cfg_for(2)
    words = "train set.data --cfg net.cfg --device cpu".split()
    assert cli.run(words) == cli.run([*words, "--resume"]) == 0
    remedy = re.search(r"at iteration 0 with (.*)\.", capsys.readouterr().out)[1]
    assert cli.run([*words, "--resume", *remedy.split()]) == 0
    assert "2/2" in capsys.readouterr().out
    Path("backup/net_last.weights").unlink()
    assert cli.run(words) == 1
    assert "--resume" not in capsys.readouterr().err
