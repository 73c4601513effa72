"""JSON that is whole at every moment, and signals."""

import json
import os
import signal

import pytest
from videos import full_disk_at

from dusknet import DusknetError
from dusknet.cli.outputs import json_array, terminating_gently

needs_posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX")


def write(path, items, **options):
    with json_array(path) as append:
        for item in items:
            append(item, **options)


def test_json_is_valid_after_each_item_and_replaces_an_earlier_result_at_its_first(tmp_path):
    write(path := tmp_path / "r.json", [])
    assert json.loads(path.read_text()) == []
    write(path, ["earlier"])
    with json_array(path) as append:
        assert json.loads(path.read_text()) == ["earlier"]
        for count in range(1, 4):
            append("猫")
            assert json.loads(path.read_text()) == ["猫"] * count
        with pytest.raises(DusknetError, match="choose another name"):
            write(path, ["a second run"])
    assert sorted(os.listdir(tmp_path)) == [".dusknet-outputs", "r.json"]  # noqa: PTH208


def test_a_live_runs_json_is_never_replaced(tmp_path):
    write(tmp_path / "r.json", [1], live=True)
    with pytest.raises(DusknetError, match="choose another name"):
        write(tmp_path / "r.json", [2])


@pytest.mark.parametrize(("earlier", "live", "kept"), [([1], False, [1]), ([], False, None), ([1], True, None)])
def test_a_full_disk_leaves_the_earlier_result_or_else_what_fitted(tmp_path, earlier, live, kept):
    write(path := tmp_path / "r.json", earlier)
    with pytest.raises(DusknetError, match="cannot write it"), full_disk_at(1000):
        write(path, ["x" * 96] * 20, live=live)
    assert json.loads(path.read_text()) == (kept or ["x" * 96] * 9)


@needs_posix
def test_json_goes_down_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write(pipe, [1, 2])
        assert json.load(reader) == [1, 2]


@needs_posix
def test_a_signal_interrupts_once_and_nohup_holds():
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with terminating_gently():
            signal.raise_signal(signal.SIGHUP)
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
        assert (signal.getsignal(signal.SIGHUP), signal.getsignal(signal.SIGTERM)) == (signal.SIG_IGN, signal.SIG_DFL)
    finally:
        signal.signal(signal.SIGHUP, previous)
