"""Generated code stands alone on every system, or the JIT says why it cannot run."""

import ctypes
import re
import subprocess
import sys

import pytest

from dusknet.engines.native.kernels.image.nms import Suppression
from dusknet.engines.native.kernels.image.warp import Warp
from dusknet.engines.native.planning.planner import Planner
from dusknet.graph import ops
from dusknet.graph.activations import ACTIVATIONS
from dusknet.graph.autodiff import Autodiff
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.passes import for_inference
from dusknet.graph.tensor import Tensor

from graphs import (
    FOREIGN,
    convolve,
    foreign_assembly,
)


@pytest.mark.parametrize("name", FOREIGN)
def test_kernels_call_nothing(name):
    x = Tensor(ops.Input("input"), shape=(BATCH, 64, 30, 30))
    y = convolve(x, 64, Window(3, 1, 1, 1))
    graph = [ACTIVATIONS["gelu"](y).floor() ** 0.3, x.pad((3, 4), (1, 1), (2, 2))]
    steps = Planner(FOREIGN[name], 2, 1, "exact").plan(for_inference(graph, {})).steps
    for kernel in (Suppression(0.6), *(step.kernel for step in steps)):
        assert not re.search(r"^\s+(callq?|blr?)\s", foreign_assembly(kernel, name), re.MULTILINE)


@pytest.mark.parametrize("name", FOREIGN)
def test_training_kernels_call_nothing(name):
    shapes = {"input": (BATCH, 64, 20, 20), "filters": (48, 64, 3, 3), "vector": (1, 48, 1, 1)}
    x, filters, vector = (Tensor(ops.Input(key), shape=shape) for key, shape in shapes.items())
    y = Tensor(ops.Conv(Window(3, 2, 1, 1), Window(3, 2, 1, 1)), x, filters, vector)
    y = Tensor(ops.MaxPool(Window(2, 2), Window(2, 2)), Tensor(ops.BatchNorm(training=True), y, *[vector] * 4))
    gradients = Autodiff([y], 4).gradients([Tensor(ops.Input("seed"), shape=y.shape)], [x, filters, vector])
    steps = Planner(FOREIGN[name], 2, 4, "exact").plan(list(gradients.values())).steps
    for kernel in (Warp(1), Warp(3), *(step.kernel for step in steps)):
        assert not re.search(r"^\s+(callq?|blr?)\s", foreign_assembly(kernel, name), re.MULTILINE)


@pytest.mark.skipif(sys.platform != "linux" or ctypes.CDLL(None).prctl(66, 0, 0, 0, 0) < 0, reason="needs Linux 6.3")
def test_forbidden_executable_memory_is_named(tmp_path):
    forbid = "import ctypes; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)"  # as systemd's MemoryDenyWriteExecute does
    words = [sys.executable, "-c", f"{forbid}; from dusknet.cli import main; main()", "bench", "--model", "codes"]
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "executable memory" in done.stderr
