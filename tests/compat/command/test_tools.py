"""calc_anchors, partial, rnn generate, ops and speed."""

import hashlib
import os
from pathlib import Path

import pytest
from PIL import Image

from support import SHARED, needs_shared

MODEL = "obj.data net.cfg net.weights"


def test_calc_anchors(darknet):
    out = darknet("detector calc_anchors obj.data -num_of_clusters 3 -width 100 -height 100 -show").out
    assert "counters_per_class = 1, 2" in out
    assert Path("anchors.txt").read_text() == " 10, 20,  20, 30,  30, 30"
    assert Image.open("cloud.png").width > 100


def test_calcanchors_has_the_defaults_of_hank_ais_fork(darknet):
    Path("8_dog.txt").write_text("".join(f"1 0.5 0.5 0.{n} 0.{n}\n" for n in range(1, 9)))
    assert "num_of_clusters = 6, width = 416, height = 416" in darknet("detector calcanchors obj.data").out


def test_rnn_ops_and_speed(darknet):
    cfg = "[net] inputs=128 time_steps=3 max_batches=2 [gru] output=4 [connected] output=128 [softmax]"
    Path("rnn.cfg").write_text(cfg.replace(" ", "\n"))
    assert "epochs" in darknet("rnn train rnn.cfg -file obj.data").err
    text = darknet("rnn generate rnn.cfg backup/rnn_final.weights -len 9 -seed hi -srand 1").out
    assert (text[:2], len(text)) == ("hi", 12)
    flops = 2 * (32 * 24 * 16 * 9 * (3 + 16) + 16 * 12 * 14 * 16)
    assert darknet("ops net.cfg").out.startswith(f"Floating Point Operations: {flops}\n")
    assert "3 evals" in darknet("speed net.cfg 3").out


def test_partial_keeps_the_first_layers(darknet):
    darknet("partial net.cfg net.weights net.conv.1 1")
    assert Path("net.conv.1").read_bytes() == Path("net.weights").read_bytes()[: 20 + 4 * 16 * (4 + 27)]
    assert "ends before layer 1" in darknet("partial net.cfg net.conv.1 net.conv.2 2", 1).err


@needs_shared
@pytest.mark.skipif("YOLOV4_TINY_WEIGHTS" not in os.environ, reason="set YOLOV4_TINY_WEIGHTS to yolov4-tiny.weights")
def test_partial_gives_the_c_programs_bytes(darknet):
    darknet(f"partial {SHARED / 'cfg/yolov4-tiny.cfg'} {os.environ['YOLOV4_TINY_WEIGHTS']} cut 29")
    assert (
        hashlib.sha256(Path("cut").read_bytes()).hexdigest()
        == "3c794b8420b12ed2a609daa71d075880e7bd152671323f5eb3e8d9e57e31785b"
    )
