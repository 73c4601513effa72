from pathlib import Path

import pytest
from PIL import Image

from dusknet import cli

from support import photo, write_detector

NAMES = ['[bold]"猫"\\', "dog\x1b[2J"]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs in a folder with net.cfg, net.weights, net.names, a.png and b.png."""
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path)
    Path("net.names").write_text("\n".join(NAMES), encoding="utf-8")
    for seed, name in enumerate(["a.png", "b.png"]):
        Image.fromarray(photo(seed=seed)).save(name)

    def run(line, expect=0):
        assert cli.run(line.split()) == expect, capsys.readouterr().err
        return capsys.readouterr()

    return run
