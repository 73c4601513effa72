import os

import numpy as np
import pytest
import torch

from dusknet import zoo
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.runtime import program
from dusknet.engines.native.runtime.thread_pool import ThreadPool
from dusknet.graph.ops import BATCH, Input
from dusknet.graph.passes import for_inference
from dusknet.graph.tensor import toposort

import emulation
from graphs import TARGETS
from runs import write_data, write_pretrained
from support import assert_close, needs_gpu, reference


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    """The tests neither use nor fill the user's own cache."""
    os.environ["DUSKNET_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(params=TARGETS)
def target(request):
    if request.param == "NEON" and not emulation.AVAILABLE and not host().is_arm:
        pytest.skip(f"needs {', '.join(emulation.TOOLS)}")
    return host() if request.param == "NEON" and host().is_arm else TARGETS[request.param]


@pytest.fixture
def check(target, tmp_path, monkeypatch):
    def poisoned(*size, allocate=program.allocate):
        memory = allocate(*size)
        memory.view(np.uint8).fill(255)  # NaN, so that junk shows
        return memory

    monkeypatch.setattr(program, "allocate", poisoned)

    def check(x, *graph, spread=1.0, batch=1, choose=None):
        """Runs the graph's kernels on random inputs, and compares with its reference."""
        inputs, draw = [t for t in toposort([x, *graph]) if isinstance(t.op, Input)], np.random.default_rng(0).normal
        shapes = {t.op.name: [batch if size == BATCH else size for size in t.shape] for t in inputs}
        values = {name: draw(0, spread, shape).astype(np.float32) for name, shape in shapes.items()}
        expected = reference(graph, values)
        plan = Planner(target, 2, batch, "exact", choose=choose).plan(for_inference(graph, {}))
        given = [
            values[name].transpose(0, 2, 3, 1).copy() if name == "filters" else values[name] for name in plan.inputs
        ]
        if target is emulation.NEON:
            got = emulation.emulate(plan, given, [y.shape for y in expected], tmp_path)
        else:
            got, compiled = [np.empty(y.shape, np.float32) for y in expected], program.Program(plan, target, 2)
            program.Workspace(compiled, ThreadPool(2)).run([*given, *got])
        for index, pair in enumerate(zip(got, expected, strict=True)):
            assert_close(*pair, what=f"{graph[index].op} of {x.shape}")

    return check


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_data()


@pytest.fixture
def pretrained(tmp_path, monkeypatch):
    """A tiny detector that every model's name stands for, so that a recipe downloads nothing."""
    files = write_pretrained(tmp_path / "zoo")
    monkeypatch.setattr(zoo, "fetch", lambda name: files)
    return files


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


@pytest.fixture
def without_tf32():
    """A Network follows PyTorch's own settings, by which a GPU rounds what it convolves to ten bits."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
