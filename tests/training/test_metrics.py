"""The metrics file keeps every row, whatever a spreadsheet does to it."""

import re
from pathlib import Path

import pytest

from dusknet.errors import DusknetWarning
from dusknet.training.metrics import read_history
from dusknet.training.records import Progress

from runs import cfg_for, training

PATH = Path("backup/net_metrics.csv")
RESAVED = {
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
    "unicode_text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text).encode(),
    "notes": lambda text: ("My run\n\n" + text.replace("\n", ",caf\xe9\n")).encode("cp1252"),
    "power_cut": lambda text: text.encode() + bytes(200_000),
    "columns": lambda text: "\n".join(",".join(line.split(",")[::-1]) for line in text.splitlines()).encode(),
    "sorted": lambda text: "\n".join(sorted(text.splitlines(), reverse=True)).encode(),
}


def iterations_in(path):
    return [progress.iteration for progress in read_history(path, 99)]


def lock(patch):
    """As Excel does on Windows: others may read the file, but neither write, rename nor replace it."""

    def guarded(name, is_refused):
        original = getattr(Path, name)

        def method(path, *arguments, **options):
            if is_refused(path, *arguments, **options):
                raise PermissionError(13, "Permission denied")
            return original(path, *arguments, **options)

        patch.setattr(Path, name, method)

    guarded("open", lambda path, mode="r", *_, **__: path == PATH and "r" not in mode)
    for name in ("rename", "replace"):
        guarded(name, lambda *paths: PATH in paths)


@pytest.mark.filterwarnings("error::dusknet.errors.DusknetWarning")
def test_a_locked_file_catches_up_when_it_is_free(data):
    patch = pytest.MonkeyPatch()
    for progress in training(data, cfg_for(9)):
        {2: lambda: lock(patch), 7: patch.undo}.get(progress.iteration, lambda: None)()
    assert iterations_in(PATH) == list(range(1, 10))


def test_a_file_that_stays_locked_leaves_its_rows_beside_it_and_to_a_resumed_run(data, monkeypatch):
    with monkeypatch.context() as patch, pytest.warns(DusknetWarning, match=r"rows are in .*net_metrics_1\.csv"):
        for progress in training(data, cfg_for(7)):
            if progress.iteration == 2:
                lock(patch)
    assert iterations_in(PATH.with_name("net_metrics_1.csv")) == list(range(1, 8))
    list(training(data, cfg_for(9), resume=True))
    assert iterations_in(PATH) == list(range(1, 10))


def test_a_stale_copy_that_is_saved_over_the_file_loses_neither_rows_nor_notes(data):
    with pytest.warns(DusknetWarning, match="that version is kept"):
        for progress in training(data, cfg_for(9)):
            if progress.iteration == 2:
                stale = RESAVED["notes"](PATH.read_text())
            if progress.iteration == 6:
                PATH.write_bytes(stale)
    assert iterations_in(PATH) == list(range(1, 10))
    assert PATH.with_name("net_metrics_1.csv").read_bytes() == stale


@pytest.mark.parametrize("form", RESAVED)
def test_rows_are_read_as_spreadsheets_save_them(tmp_path, form):
    text = (
        "iteration,loss,average_loss,rate,seconds,map50\n1,2.5,2.5,1E-05,0.25,\n2,1.5,2.4,0.001,0.5,0.75\n3,1,1,1,1,\n"
    )
    (tmp_path / "m.csv").write_bytes(RESAVED[form](text))
    assert read_history(tmp_path / "m.csv", 2) == [
        Progress(1, 2.5, 2.5, 1e-5, 0.25),
        Progress(2, 1.5, 2.4, 0.001, 0.5, 0.75),
    ]
