"""Whose files a backup folder holds."""

from pathlib import Path

import pytest

from dusknet import DusknetError, cli
from dusknet.errors import DusknetWarning
from dusknet.formats.files import replacing

from runs import cfg_for, files_of, training


def test_drafts_that_a_kill_left_are_removed(data):
    writers = [
        replacing(Path("backup", name)) for name in ("net_last.safetensors", "net_1000.weights", "o_last.weights")
    ]
    drafts = [writer.__enter__() for writer in writers]
    for draft in drafts:
        draft.touch()
    list(training(data, cfg_for(2)))
    assert [draft.exists() for draft in drafts] == [False, False, True]


def test_a_new_run_does_not_replace_an_earlier_one(data):
    cfg = cfg_for(2)
    list(training(data, cfg))
    earlier = files_of("backup")
    for options in (
        {},
        {"weights": Path("backup/net_best.weights")},
        {"weights": Path("backup/net_last.weights"), "clear": True},
    ):
        with pytest.raises(DusknetError, match=r"earlier run; .*--overwrite"):
            training(data, cfg, **options)
    assert files_of("backup") == earlier
    assert len(list(training(data, cfg, seed=5, overwrite=True))) == 2
    assert files_of("backup") != earlier
    assert files_of("backup/net_earlier_1") == earlier


def test_a_second_run_of_one_cfg_is_kept_out_of_the_folder(data):
    cfg = cfg_for(3)
    first, prepared = iter(training(data, cfg)), training(data, cfg, seed=2)
    next(first)
    for options in ({}, {"resume": True}, {"overwrite": True}):
        with pytest.raises(DusknetError, match="another run of this cfg"):
            training(data, cfg, **options)
    list(first)
    earlier = files_of("backup")
    with pytest.raises(DusknetError, match="another run of this cfg"):
        list(prepared)
    assert files_of("backup") == earlier


def test_runs_of_two_cfgs_share_a_folder_and_touch_no_other_file(data):
    Path("backup").mkdir()
    foreign = [Path("backup", name) for name in ("chart.png", "net_old.weights", "net.cfg")]
    for path in foreign:
        path.write_text("mine")
    runs = [training(data, cfg_for(2), stem=stem, overwrite=True) for stem in ("net", "net_2")]
    assert len(list(zip(*runs, strict=True))) == 2
    assert {path.name for path in Path("backup").glob("*_chart.png")} == {"net_chart.png", "net_2_chart.png"}
    assert all(path.read_text() == "mine" for path in foreign)


def test_a_file_system_without_locks_still_trains(data, monkeypatch):
    def refuse(*_, **__):
        raise OSError(37, "No locks available")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    with pytest.warns(DusknetWarning, match="cannot be locked"):
        assert len(list(training(data, cfg_for(2)))) == 2


@pytest.mark.parametrize("words", ["--backup=~/runs", ""])
def test_a_tilde_is_the_home_folder(data, monkeypatch, words):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(Path("home").absolute()))
    data.write_text(data.read_text() + ("backup=\n" if words else "backup = ~/runs\n"))
    cfg_for(1)
    assert cli.run(f"train set.data --cfg net.cfg --device cpu {words}".split()) == 0
    assert Path("home/runs/net_final.weights").exists()
