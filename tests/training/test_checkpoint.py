"""A resumed run gives the weights of an unbroken one."""

import shutil
from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.errors import DusknetWarning
from dusknet.formats.weights import read_weights
from dusknet.training.metrics import read_history

from runs import YOLO, cfg_for, files_of, losses_in, train_until, training
from support import (
    assert_close,
)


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


def test_without_its_state_a_run_goes_on_from_the_header(data):
    list(training(data, cfg_for(6)))
    Path("backup/net_last.safetensors").unlink()
    assert [progress.iteration for progress in training(data, cfg_for(8), resume=True)] == [7, 8]


def test_a_version_1_state_file_resumes(data):
    stored = Path(__file__).with_name("version_1")
    shutil.copytree(stored / "run", "backup")
    run = training(data, stored / "net.cfg", resume=True, seed=None, engine="torch")
    rows = losses_in("backup")
    assert run.state[:2] == (103, 1)
    assert run.state.best == pytest.approx(read_history(stored / "run/net_metrics.csv", 100)[-1].score, abs=1e-3)
    assert [progress.iteration for progress in run] == [104, 105, 106, 107, 108]
    paths = (stored / "run/net_last.weights", stored / "unbroken.weights", Path("backup/net_final.weights"))
    before, expected, got = (read_weights(path).values for path in paths)
    assert_close(got - before, expected - before, 1e-3)
    assert losses_in("backup")[:-5] == rows


def test_a_damaged_state_file_can_be_removed_as_the_message_says(data):
    train_until(3, training(data, cfg := cfg_for(6)))
    state = Path("backup/net_last.safetensors")
    state.write_bytes(state.read_bytes()[:-9])
    with pytest.raises(DusknetError, match=r"net_last\.safetensors: it is damaged.*remove it"):
        training(data, cfg, resume=True)
    state.unlink()
    list(training(data, cfg, resume=True))
    assert [row[0] for row in losses_in("backup")[1:]] == list("123456")


def test_a_state_file_of_other_weights_is_not_used(data):
    train_until(3, training(data, cfg := cfg_for(6)))
    train_until(4, training(data, cfg, backup=Path("other"), seed=2))
    shutil.copy("other/net_last.weights", "backup")
    with pytest.warns(DusknetWarning, match="belongs to other weights"):
        assert training(data, cfg, resume=True).state.iteration == 4


def test_a_later_versions_state_file_is_refused(data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("dusknet.training.checkpoint.VERSIONS", ("99",))
        list(training(data, cfg_for(1)))
    with pytest.raises(DusknetError, match="another version of dusknet"):
        training(data, cfg_for(2), resume=True)
