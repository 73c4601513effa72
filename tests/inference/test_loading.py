import shutil
from pathlib import Path

import pytest

import dusknet
from dusknet import DusknetError
from dusknet.inference.loading import find_files

from support import write_detector


def test_cfg_and_names_are_found_beside_the_weights(tmp_path):
    _, weights = write_detector(tmp_path)
    assert dusknet.load(weights=weights).names == ["0", "1"]
    (tmp_path / "net.names").write_text("cat\ndog\n")
    for ending in ("_best", "_last", "_final", "_1000"):
        weights = weights.rename(tmp_path / f"net{ending}.weights")
        assert dusknet.load(weights).names == ["cat", "dog"]
    for missing in ("nett.weights", "x" * 300 + ".weights"):
        with pytest.raises(DusknetError, match=r"\.weights: cannot read it"):
            dusknet.load(tmp_path / missing)
    with pytest.raises(DusknetError, match="--cfg"):
        dusknet.load(weights.rename(tmp_path / "other.weights"))


def test_a_runs_folder_stands_for_its_best_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (run := Path("run")).mkdir()
    with pytest.raises(DusknetError, match="no run has saved weights here"):
        dusknet.load("run")
    cfg, weights = write_detector(run)
    (run / "net.names").write_text("cat\ndog\n")
    for ending in ("final", "last", "best"):
        saved = Path(shutil.copy(weights, run / f"net_{ending}.weights"))
        assert find_files("run", None) == find_files(run, None) == (cfg, saved, run / "net.names")
    assert dusknet.load("run").names == ["cat", "dog"]
    assert find_files("run", weights).weights == weights
    shutil.copy(weights, run / "other_last.weights")
    with pytest.raises(DusknetError, match=r"several runs; give --weights run.net_best.weights or run.other_last"):
        dusknet.load("run")


def test_a_folder_does_not_hide_a_models_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("codes").mkdir()
    assert find_files("codes", None).weights.name == "codes.weights"
    with pytest.raises(DusknetError, match=r"did you mean yolo-fastest-1\.1"):
        find_files("yolo-fastest-1.2", None)
