"""The `dusknet` command, as typed."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from dusknet import cli

from support import run_dusknet


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("detect a.png --weights gone.weights --cfg net.cfg", "gone.weights: cannot read it"),
        ("detect a.png --cfg net.cfg", "needs its weights"),
        ("detect a.png --cfg net.weights --weights net.cfg", "cfg first"),
        ("detect a.png --weights net.weights --threshold 25", "from 0 to 1"),
        ("detect a.png --weights net.weights --out b.png", "cannot make a folder"),
        ("detect a.png --weights net.weights --device cuda --engine native", "torch engine"),
        ("detect a.png --weights net.weights --device cuda:99", "PyTorch cannot use the device"),
        ("detect *.gif --weights net.weights", "no pictures"),
        ("classify a.png --weights net.weights", "use detect"),
    ],
)
def test_bad_input_gets_one_line(run, line, message):
    (complaint,) = run(line, expect=1).err.splitlines()
    assert message in complaint


def test_info_and_bench_need_no_weights(run):
    Path("net.weights").unlink()
    lines = run("info --cfg net.cfg --size 128x96").out.splitlines()
    assert lines[3].split()[-3:] == ["64x48x16", "2,320", f"{2 * 64 * 48 * 16 * 16 * 9 / 1e6:.1f}"]
    assert "5 layers, 3,054 parameters" in lines[-1]
    out = run("bench --cfg net.cfg --seconds 0.05 --batch 2").out
    assert "maxpool" in out
    assert "ms a picture" in out


def test_detection_imports_nothing_heavy_and_a_missing_extra_is_named(run):
    block = "import sys; sys.modules.update(dict.fromkeys(['torch', 'cv2', 'onnx', 'rich'])); import dusknet.__main__"

    def bare(line):
        command = [sys.executable, "-c", block, *line.split(), "--weights", "net.weights"]
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONIOENCODING": "ascii"})

    assert "\\u732b" in bare("detect a.png").stdout
    assert 'pip install ".[export]"' in bare("export m.onnx").stderr
    assert 'pip install ".[train]"' in bare("detect a.png --engine torch").stderr


@pytest.mark.parametrize("line", ["detect a.png --threads 2000", "generate --temperature nan", "generate --length 0"])
def test_a_number_out_of_range_is_a_usage_error(run, line):
    with pytest.raises(SystemExit, match="2"):
        run(line)


def test_usage_errors_are_one_line():
    result = run_dusknet("detect", "a.png", "--size", "big")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)


def test_path_options_expand_the_home_folder_and_are_never_empty(run, tmp_path, monkeypatch, capsys):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert "net.weights fits" in run("info --weights=~/net.weights --names=~/net.names").out
    with pytest.raises(SystemExit):
        run("info --cfg=")
    assert "--cfg: a path is empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (PermissionError(13, "Permission denied", "backup"), "backup: Permission denied"),
        (KeyError("rtsp://admin:secret@camera/live"), "unexpected KeyError"),
    ],
)
def test_any_failure_ends_in_one_line(monkeypatch, capsys, error, message):
    monkeypatch.setattr(cli, "gc", Mock())
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with pytest.raises(SystemExit, match="1"):
        cli.exit_with(lambda: cli.reporting(Mock(side_effect=error)))
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "secret" not in line


def test_a_closed_pipe_ends_the_command_quietly(run):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "dusknet", "detect", "a.png", "--weights", "net.weights"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode != 0, b"Traceback" in result.stderr) == (True, False)
