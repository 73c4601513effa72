"""A working folder with a detector and two labelled pictures, and a way to run `darknet` in it."""

import io
import sys
from pathlib import Path

import pytest
from PIL import Image

from dusknet.compat import command

from support import photo, write_detector


@pytest.fixture
def darknet(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path)
    for seed, name in enumerate(["7_cat.png", "8_dog.png"]):
        Image.fromarray(photo(seed=seed)).save(name)
    Path("7_cat.txt").write_text("0 0.5 0.5 0.3 0.3\n1 0.2 0.2 0.1 0.2\n")
    Path("8_dog.txt").write_text("1 0.5 0.5 0.2 0.3\n")
    Path("obj.names").write_text("cat\ndog\n")
    Path("list.txt").write_text("7_cat.png\n8_dog.png\n")
    Path("obj.data").write_text("classes=2\nnames=obj.names\ntrain=list.txt\nvalid=list.txt\nbackup=backup\n")

    def run(line, expect=0, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        assert command.run(line.split(" ")) == expect, capsys.readouterr().err
        return capsys.readouterr()

    return run
