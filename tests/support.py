"""What several test files share: the recorded cases, the optional shared files, and the oracle."""

import json
import os
import subprocess
import sys
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

import dusknet
from dusknet.errors import DusknetWarning
from dusknet.graph.evaluate import Evaluator
from dusknet.graph.passes import expand_activations
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import save, seeded

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "tests" / "reference"
SHARED = ROOT.parent / "shared"
CASES = json.loads((REFERENCE / "index.json").read_text())

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the models and pictures in ../shared")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Case:
    """One small network, with what the C program computed for it."""

    def __init__(self, name):
        self.folder = REFERENCE / name
        self.cfg, self.weights = self.folder / "net.cfg", self.folder / "net.weights"
        self.settings = CASES[name]
        self.arrays = dict(np.load(self.folder / "case.npz"))
        self.input = self.arrays["input"]
        self.layers = sorted(int(key[4:]) for key in self.arrays if key.startswith("out_"))

    def check(self, outputs, layers=None):
        for index, output in zip(self.layers if layers is None else layers, outputs, strict=True):
            expected = self.arrays[f"out_{index}"]
            if expected.shape[2:] != (1, 1):
                assert output.shape == expected.shape
            assert_close(output.reshape(expected.shape), expected, what=f"layer {index}")


def assert_close(got, expected, tolerance=1e-4, what=""):
    """The error is measured against the largest expected value."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape, what
    error = np.abs(got - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)
    assert error <= tolerance, f"{what}: error {error:.1e}"


def architecture(cfg):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DusknetWarning)
        return Architecture(Path(cfg))


def reference(graph, named):
    """A graph's outputs by the ops' NumPy reference, in float64."""
    return Evaluator(expand_activations(graph))({name: a.astype(np.float64) for name, a in named.items()})


def write_cfg(folder, body, width=9, height=7, channels=3, net=""):
    """Writes a cfg whose sections and options are given as words: "[maxpool] size=2"."""
    path = Path(folder) / "net.cfg"
    words = f"[net] width={width} height={height} channels={channels} {net} {body}".split()
    path.write_text("\n".join(words) + "\n")
    return path


def write_model(folder, body, seed=0, **net):
    """A cfg as `write_cfg` makes it, and seeded weights for it."""
    cfg = write_cfg(folder, body, **net)
    specs = architecture(cfg).specs_at(None)
    save(cfg.with_suffix(".weights"), specs, seeded(specs, seed), seen=0)
    return cfg, cfg.with_suffix(".weights")


DETECTOR = """
    [conv] filters=16 size=3 stride=2 pad=1 batch_normalize=1 activation=leaky
    [conv] filters=16 size=3 pad=1 activation=leaky [maxpool] stride=2
    [conv] filters=14 activation=linear [yolo] classes=2 num=2 anchors=8,10,20,16
"""


def write_detector(folder):
    return write_model(folder, DETECTOR, width=64, height=48)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def photo(width=80, height=60, seed=0):
    return (noise(height, width, 3, seed=seed) * 256).astype(np.uint8)


def real_model(name, **options):
    """One of the shared models. yolov4-tiny's weights are not among them, so a variable names the file."""
    if name != "yolov4-tiny":
        return dusknet.load(weights=SHARED / "models" / f"{name}.weights", **options)
    if "YOLOV4_TINY_WEIGHTS" not in os.environ:
        pytest.skip("set YOLOV4_TINY_WEIGHTS to the path of yolov4-tiny.weights")
    cfg = SHARED / "cfg"
    return dusknet.load(cfg / "yolov4-tiny.cfg", os.environ["YOLOV4_TINY_WEIGHTS"], cfg / "coco.names", **options)


def run_dusknet(*words, cwd=None):
    command = [sys.executable, "-m", "dusknet", *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8", check=False, timeout=300)


def write_video(path, times, rotation=0):
    """64x48 frames with a white top left corner, on a red that grows by 20 each frame."""
    import av

    with av.open(str(Path(path).absolute()), "w") as container:
        stream = container.add_stream("libx264", 25, width=64, height=48, time_base=Fraction(1, 1000))
        stream.codec_context.time_base = stream.time_base
        if rotation:
            stream.set_display_rotation(rotation)
        for index, seconds in enumerate(times):
            pixels = np.zeros((48, 64, 3), np.uint8)
            pixels[..., 0], pixels[:16, :16] = 20 * index, 255
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = round(seconds * 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
