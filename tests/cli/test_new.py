"""dusknet new."""

from pathlib import Path

import pytest

from dusknet import cli

from sample_data import data_file, run_suggested, write_picture
from support import DETECTOR, write_cfg


@pytest.fixture(autouse=True)
def _dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_picture("my set/a.jpg", "".join(f"0 0.5 0.5 {side / 20} {side / 30}\n" for side in range(1, 20)))
    data_file("my set.data", train="my set", classes=1)


def test_the_next_command_works_as_typed(capsys):
    Path("gbk.names").write_bytes("汽车".encode("gbk"))
    template = write_cfg(".", DETECTOR, width=64, height=48, net="batch=2")
    options = f"--cfg {template} --names gbk.names --encoding gbk --iterations 1".split()
    assert cli.run(["new", "my set.data", *options]) == 0
    assert run_suggested(capsys.readouterr().out) == 0
    assert Path("backup/my set_final.weights").exists()


def test_an_earlier_cfg_is_never_replaced(pretrained, capsys):
    assert cli.run(["new", "my set.data"]) == 0
    first = Path("my set.cfg").read_text()
    assert cli.run(["new", "my set.data", "--size", "64"]) == 1
    assert "--out" in capsys.readouterr().err
    assert Path("my set.cfg").read_text() == first


def test_a_template_that_cannot_be_fitted_is_blamed(capsys):
    write_cfg(".", "[conv] filters=4 [avgpool] [softmax] groups=2")
    assert cli.run(["new", "my set.data", "--cfg", "net.cfg"]) == 1
    assert capsys.readouterr().err.startswith("error: net.cfg: this cannot be fitted")
    assert not Path("my set.cfg").exists()
