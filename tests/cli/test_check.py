"""dusknet check, and the same checks before training."""

import contextlib
import re
from pathlib import Path
from unittest.mock import Mock

import pytest
from PIL import Image

from dusknet import cli

from sample_data import run_suggested, write, write_picture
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
    assert "net.cfg: it has 2 classes, but obj.names has 3" in (text := report(capsys, 1))
    assert run_suggested(text) == 0
    assert cli.run("check obj.data --cfg net-2.cfg".split()) == 0


def test_the_sheet_never_replaces_a_picture(capsys):
    before = Path("a.jpg").read_bytes()
    assert [cli.run(["check", "obj.data", "--sheet", name]) for name in ("a.jpg", "sheet.pdf")] == [1, 1]
    assert capsys.readouterr().err.count("error: --sheet") == 2
    assert Path("a.jpg").read_bytes() == before
    assert [cli.run("check obj.data --sheet sheet.png".split()) for _ in range(2)] == [0, 0]


def test_a_wrong_count_does_not_hide_other_faults(capsys):
    Path("obj.data").write_text("classes=3\ntrain=train.txt\nnames=obj.names\n")
    Path("a.txt").write_text("0 .5 .5 -.1 .1")
    text = report(capsys, 1)
    assert "obj.data:1: classes=3" in text
    assert "negative size: 1\n  a.txt:1" in text


def test_truths_that_no_head_owns(capsys):
    Path("a.txt").write_text("1 0.5 0.5 0.1 0.1")
    write_cfg(".", DETECTOR.replace("filters=14", "filters=7") + " mask=1", width=64, height=48)
    text = report(capsys, 0)
    assert re.search(r"no head owns.*: 1\n  \$dog\$ in a\.jpg", text)
    assert run_suggested(text) == 0
    assert cli.run("check obj.data --cfg net-2.cfg".split()) == 0
    assert "warning" not in capsys.readouterr().out


@pytest.mark.parametrize(("option", "is_named"), [("", False), ("max=300", False), ("max=299", True)])
def test_boxes_past_the_cfgs_own_max(capsys, option, is_named):
    Path("a.txt").write_text("".join(f"0 {0.2 + index / 500} 0.5 0.1 0.1\n" for index in range(300)))
    write_cfg(".", f"{DETECTOR} {option}", width=64, height=48)
    assert ("a.jpg has 300" in report(capsys, 0)) == is_named


def test_a_cvat_export_as_unzipped(capsys):
    frames = [write_picture(f"task/obj_train_data/frame_{index}.PNG").relative_to("task") for index in range(2)]
    write("task/train.txt", "".join(f"data/{path.as_posix()}\n" for path in frames))
    write("task/obj.names", "cat\n")
    write("task/obj.data", "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/\n")
    with contextlib.chdir("task"):
        assert cli.run(["check", "obj.data"]) == 0
    assert ["cat", "2"] in [line.split() for line in capsys.readouterr().out.splitlines()]


def test_training_finds_half_a_jpeg_before_it_starts(capsys):
    Path("f.jpg").write_bytes(Path("f.jpg").read_bytes()[:-500])
    assert cli.run("train obj.data --cfg net.cfg".split()) == 1
    assert "f.jpg: cannot read it" in capsys.readouterr().err
    assert not Path("backup").exists()


def test_a_failure_to_score_does_not_cost_the_training(monkeypatch):
    monkeypatch.setattr("dusknet.training.tasks.detector.score_detector", Mock(side_effect=MemoryError))
    assert cli.run("train obj.data --cfg net.cfg".split()) == 1
    assert Path("backup/net_last.weights").exists()


def test_the_sheet_never_joins_the_dataset(capsys):
    Path("obj.data").write_text("train=.\nnames=obj.names\n")
    assert "check.jpg is not drawn" in report(capsys, 0)
    assert not Path("check.jpg").exists()


def test_a_classifiers_pictures_are_counted_without_a_cfg(capsys):
    for path in ("set/n0/1.jpg", "set/n0/2.jpg", "set/n1/0.jpg", "set/other/0.jpg"):
        write_picture(path, None)
    write("ids", "n0\nn1\n")
    write("obj.data", "train=set\nlabels=ids\nnames=obj.names\n")
    assert cli.run(["check", "obj.data"]) == 1
    text = capsys.readouterr().out
    assert ["[red]cat", "2"] in [line.split() for line in text.splitlines()]
    assert "is a class, such as n0" in text
