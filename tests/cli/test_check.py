"""dusknet check, and the same checks before training."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from dusknet import cli

from support import DETECTOR, photo, write_cfg


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate("abcdef"):
        Image.fromarray(photo(seed=index)).save(f"{name}.jpg")
        Path(f"{name}.txt").write_text(f"{index % 2} 0.5 0.5 0.4 0.4\n")
    Path("train.txt").write_text("a.jpg\nb.jpg\nc.jpg\nd.jpg\n")
    Path("valid.txt").write_text("e.jpg\nf.jpg\n")
    Path("obj.names").write_text("[red]cat\n$dog$\n")
    Path("obj.data").write_text("train=train.txt\nvalid=valid.txt\nnames=obj.names\n")
    write_cfg(tmp_path, DETECTOR, width=64, height=48, net="batch=2 max_batches=1")


def report(capsys, code):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cli.run("check obj.data --cfg net.cfg".split()) == code
    assert all(path.read_bytes() == data for path, data in before.items())
    return capsys.readouterr().out


def test_a_sound_set(capsys):
    text = report(capsys, 0)
    assert ["[red]cat", "2", "1"] in [line.split() for line in text.splitlines()]
    assert "warning" not in text
    assert Image.open("check.jpg").width > 700


def test_every_fault_is_counted_in_one_report(capsys):
    Path("a.jpg").write_bytes(Path("a.jpg").read_bytes()[:-500])
    Path("b.txt").write_text("2 .5 .5 .1 .1\n0 320 200 40 40\n0 1 2\n7 .5 .5 .1 .1")
    Path("c.txt").write_text("0 .5 .5 0 .1\n0 .5 .5 .001 .1\n0 .9 .5 .5 .1\n0 .9 .5 .5 .1")
    Path("d.txt").unlink()
    Path("e.jpg").write_bytes(Path("b.jpg").read_bytes())
    (exif := Image.Exif())[0x112] = 6
    Image.fromarray(photo(seed=9)).save("f.jpg", exif=exif)
    Path("valid.txt").write_text("e.jpg\nf.jpg\nf.jpg\ngone.jpg")
    text = report(capsys, 1)
    for expected in (
        *("unreadable pictures: 1\n  a.jpg", "missing pictures: 1\n  valid.txt: gone.jpg"),
        *("out of range: 2\n  b.txt:1", "in pixels: 1\n  b.txt:2", "malformed label lines: 1\n  b.txt:3"),
        *("without area: 1", "one pixel of the network: 1", "past the picture: 2", "given twice: 1"),
        *("background: 1\n  d.jpg", "both train and valid: 1\n  e.jpg = b.jpg", "repeated in valid: 1"),
        *("ignore: 2\n  f.jpg", "never occur in train: 1\n  $dog$"),
    ):
        assert expected in text


def test_names_against_the_cfg(capsys):
    Path("obj.names").write_text("cat\ndog\nbird")
    assert "3 names for a network of 2 classes" in report(capsys, 1)


def test_the_sheet_never_replaces_a_picture(capsys):
    assert cli.run("check obj.data --sheet a.jpg".split()) == 1
    assert "not an earlier result" in capsys.readouterr().err


def test_training_finds_half_a_jpeg_before_it_starts(capsys):
    Path("f.jpg").write_bytes(Path("f.jpg").read_bytes()[:-500])
    assert cli.run("train obj.data --cfg net.cfg".split()) == 1
    assert "f.jpg: cannot read it" in capsys.readouterr().err
    assert not Path("backup").exists()


def test_a_failure_to_score_does_not_cost_the_training(monkeypatch):
    monkeypatch.setattr("dusknet.training.tasks.detector.score_detector", Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        cli.run("train obj.data --cfg net.cfg".split())
    assert Path("backup/net_last.weights").exists()
