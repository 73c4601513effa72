import os
import struct
import sys

import numpy as np
import pytest

import dusknet
from dusknet import DusknetError
from dusknet.nn import Network

from support import Case, write_cfg, write_detector, write_model


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-4], r"12,(\d+) bytes where the cfg needs 12,\d+\. .*too short"),
        (lambda data: data + data[-4:], "too long"),
        (lambda data: data[:-1], "cannot be whole weights"),
        (lambda data: b"", "0 bytes"),
        (lambda data: b"\n<!DOCTYPE html><html>", "web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), r"layers\.3\.weight holds NaN"),
    ],
)
def test_wrong_weights_are_named(tmp_path, damage, message):
    cfg, weights = write_detector(tmp_path)
    weights.write_bytes(damage(weights.read_bytes()))
    with pytest.raises(DusknetError, match=rf"net\.weights: .*{message}"):
        dusknet.load(cfg, weights)


def test_old_headers_are_read_and_saved_as_new_ones(tmp_path):
    for name in ("files/header_0_1", "files/header_transposed_connected"):
        case = Case(name)
        Network.load(case.cfg, case.weights).save(tmp_path / "new.weights")
        case.check(dusknet.load(case.cfg, tmp_path / "new.weights").forward(case.input, case.layers))


def test_dontload_layers_take_nothing_from_the_file(tmp_path):
    _, weights = write_model(tmp_path, "[conv] filters=3")
    network = Network.load(write_cfg(tmp_path, "[conv] filters=3 dontload=1 [conv] filters=3"), weights)
    assert (network.arrays()["layers.1.bias"] == np.fromfile(weights, "<f4", 3, offset=20)).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes")
def test_saving_replaces_the_file_behind_a_link_but_no_pipe(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cfg, weights = write_detector(tmp_path)
    network = Network.load("~/net.cfg")
    (tmp_path / "link").symlink_to(weights)
    network.save("~/link")
    assert (Network.load(cfg, weights).arrays()["layers.0.weight"] == network.arrays()["layers.0.weight"]).all()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(DusknetError, match="not a file"):
        network.save("~/pipe")
