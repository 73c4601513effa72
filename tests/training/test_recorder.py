"""When a run saves, and what a full disk can do to it."""

import warnings
from pathlib import Path

import pytest

import dusknet
from dusknet import DusknetError
from dusknet.errors import DusknetWarning

from runs import CLASSIFIER, cfg_for, files_of, losses_in, training


@pytest.mark.parametrize(("line", "expected"), [("", [100, 201]), ("savelast=100", [100, 200, 201])])
def test_quick_runs_save_less_often_unless_told(data, monkeypatch, line, expected):
    monkeypatch.setattr("dusknet.training.recorder._SECONDS_BETWEEN_SAVES", 3600)
    data.write_text(data.read_text().replace("savelast=5", line))
    run = training(data, cfg_for(201, CLASSIFIER), validate=False)
    assert [progress.iteration for progress in run if run.folder.last in run.saved] == expected


@pytest.mark.filterwarnings("ignore::dusknet.errors.DusknetWarning")
@pytest.mark.parametrize("failing", range(2, 25))
def test_a_disk_that_fills_at_any_write_loses_nothing(data, monkeypatch, failing):
    monkeypatch.setattr("dusknet.training.recorder.draw_chart", lambda *_: None)  # it takes most of the time
    cfg, replace, writes = cfg_for(7, net="ema_alpha=0.5"), Path.replace, iter(range(10**6))
    list(training(data, cfg, backup=Path("whole"), save_every=2))

    def filling(draft, path):
        if next(writes) >= failing:
            raise OSError(28, "No space left on device")
        return replace(draft, path)

    with monkeypatch.context() as patch, pytest.raises(DusknetError, match=r"backup.net\w*\.\w+: .*No space left"):
        patch.setattr(Path, "replace", filling)
        list(training(data, cfg, save_every=2))
    for name in files_of("backup"):
        dusknet.load(cfg, Path("backup", name))
    list(training(data, cfg, resume=True, save_every=2))
    assert files_of("backup") == files_of("whole")
    assert losses_in("backup") == losses_in("whole")
    assert {path.name for path in Path("backup").glob(".*")} <= {".net.lock", ".dusknet-outputs"}


def test_a_chart_that_cannot_be_written_does_not_end_the_run(data):
    for progress in (run := training(data, cfg_for(7))):
        if progress.iteration == 1:
            run.folder.chart.mkdir()
            warnings.simplefilter("ignore", DusknetWarning)
    assert "net_final.weights" in files_of("backup")
