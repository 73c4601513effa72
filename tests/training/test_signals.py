"""Signals, and the loss of the terminal, end a run with a save."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dusknet
from dusknet import cli
from dusknet.formats.weights import read_weights
from dusknet.training.signals import stopping_on_signals

from runs import cfg_for, files_of, losses_in, training

needs_signals = pytest.mark.skipif(os.name == "nt", reason="needs signals")


def start_training():
    words = ["train", "set.data", "--cfg", "net.cfg", "--seed", "1", "--threads", "1", "--device", "cpu", "--resume"]
    process = subprocess.Popen([sys.executable, "-m", "dusknet", *words], stdout=subprocess.PIPE, text=True)
    assert any("loss" in line for line in process.stdout)
    return process


@needs_signals
def test_signals_lose_nothing(data):
    data.write_text(data.read_text().replace("savelast=5", "savelast=1"))
    cfg, rng = cfg_for(24), random.Random(0)
    list(training(data, cfg, backup=Path("whole")))
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, *[signal.SIGKILL] * 2):
        with start_training() as process:
            time.sleep(rng.uniform(0, 0.3) * (number == signal.SIGKILL))
            process.send_signal(number)
            assert process.wait(60) in (-signal.SIGKILL, 0) or "Stopped after" in process.stdout.read()
        dusknet.load(cfg, "backup/net_last.weights")
        if Path("backup/net_final.weights").exists():
            break
    list(training(data, cfg, resume=True))
    assert files_of("backup") == files_of("whole")
    assert losses_in("backup") == losses_in("whole")


@needs_signals
@pytest.mark.parametrize(("handler", "stops"), [(signal.SIG_DFL, 2), (signal.SIG_IGN, 0)], ids=["terminal", "nohup"])
def test_two_hang_ups_only_ask_for_a_stop(handler, stops):
    previous, calls = signal.signal(signal.SIGHUP, handler), []
    try:
        with stopping_on_signals(lambda: calls.append(1)):
            signal.raise_signal(signal.SIGHUP)
            signal.raise_signal(signal.SIGHUP)
        assert (len(calls), signal.getsignal(signal.SIGHUP)) == (stops, handler)
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_a_run_whose_output_has_no_reader_saves_and_stops(data, monkeypatch):
    cfg_for(50)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        assert cli.run("train set.data --cfg net.cfg --device cpu".split()) == 141
    assert read_weights(Path("backup/net_last.weights")).seen == 8
