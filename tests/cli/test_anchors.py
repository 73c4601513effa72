"""dusknet anchors."""

from pathlib import Path

import pytest

from dusknet import cli

from sample_data import data_file, run_suggested, write_picture
from support import SHARED, needs_shared, write_cfg


@pytest.fixture(autouse=True)
def _dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture("my set/a.jpg", "".join(f"0 0.5 0.5 {side / 20} {side / 30}\n" for side in range(1, 20)))
    data_file("my set.data", train="my set", classes=1)


@needs_shared
def test_anchors_command(capsys):
    data = SHARED / "data" / "bccd"
    assert cli.run(["anchors", str(data / "bccd.data"), "--cfg", str(Path(data, "bccd-tiny.cfg"))]) == 0
    anchors, note = capsys.readouterr().out.splitlines()
    assert anchors.count(",") == 11
    assert float(note.split()[-1].rstrip(".")) > 0.8


def test_masks_that_would_lose_an_anchor_are_named(capsys):
    write_cfg(".", "[conv] filters=12 [yolo] classes=1 num=3 mask=1,2", width=64, height=64)
    assert cli.run(["anchors", "my set.data", "--cfg", "net.cfg"]) == 0
    warning = capsys.readouterr().err
    assert "no mask has anchor 0" in warning
    assert run_suggested(warning) == 0
    assert cli.run(["anchors", "my set.data", "--cfg", "net-2.cfg"]) == 0
    assert not capsys.readouterr().err
