"""precision="fast" on the native engine: products in 16-bit integers."""

import random
import re

import numpy as np
import pytest

import dusknet
from dusknet.data.datasets import DataFile
from dusknet.engines.native.codegen import jit as compiler
from dusknet.engines.native.codegen.target import Target, host, with_int16
from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.kernels.base import Layout
from dusknet.engines.native.kernels.gemm.int16 import Int16
from dusknet.engines.native.tuning import cost_model as costs
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, constant, zeros

import emulation
from graphs import CHANNELS, TARGETS, convolve, some_input
from support import SHARED, assert_close, meaning, needs_shared, noise, real_model, write_model

WIDTHS = ["8 lanes", "16 lanes"]


def is_int16(kernel):
    return getattr(kernel, "scaled", None) == Int16()


@pytest.fixture
def run(request, monkeypatch):
    """A convolution by one of its int16 kernels, drawn at random, and by its meaning."""
    rng = random.Random(request.node.name)
    monkeypatch.setattr(costs, "choose", lambda *p: rng.choice(list(filter(is_int16, costs.candidates(*p[:5])))))

    def run(y, values, width):
        engine = NativeEngine({}, 2, TARGETS[width]._replace(int16=True))
        return engine.compile([y])({"input": values})[0], meaning([y], {"input": values})[0]

    return run


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("seed", range(10))
def test_int16_convolutions(run, seed, width):
    rng = random.Random(seed)
    x = some_input(rng, rng.choice([32, 64, 96, 576]), least=5)
    size, stride = [(1, 1), (3, 1), (3, 2), (1, 2), (3, 1)][seed % 5]
    y = convolve(x, rng.choice(CHANNELS[5:]), Window(size, stride, size // 2, size // 2))
    got, expected = run(y.maximum(0.1 * y), noise(1, *x.shape[1:]) - 0.3, width)
    # Thirteen bits or so are left of each factor, and Winograd's transforms magnify their rounding.
    assert np.linalg.norm(got - expected) / np.linalg.norm(expected) < (5e-4 if size == 1 else 1e-2)


@pytest.mark.parametrize("value", [0, 1e-9, -1, 1e12])
@pytest.mark.parametrize("spread", [1, 1024], ids=["one channel", "all channels"])
def test_the_largest_products_fit(run, value, spread):
    """Inputs that are parallel to the filters are the worst case, at any scale."""
    x, direction = (
        Tensor(ops.Input("input"), shape=(BATCH, 1024, 3, 4)),
        (np.arange(1024) < spread).reshape(1, -1, 1, 1),
    )
    y = Tensor(ops.Conv(Window(1), Window(1)), x, constant(direction.repeat(8, 0)), zeros(8))
    assert_close(*run(y, np.float32(value) * direction * np.ones((3, 4), np.float32), "8 lanes"), 1e-3)


@pytest.mark.parametrize("width", WIDTHS)
def test_few_filters_take_narrow_vectors_and_stay_right(width):
    x, values = Tensor(ops.Input("input"), shape=(BATCH, 128, 12, 12)), {"input": noise(1, 128, 12, 12)}
    graph = [convolve(x, filters, Window(size)) for filters in (1, 4, 8) for size in (1, 3)]
    got = NativeEngine({}, 2, TARGETS[width]._replace(int16=True)).compile(graph)(values)
    for pair in zip(got, meaning(graph, values), strict=True):
        assert_close(*pair, 1e-2)


def test_a_nan_is_not_rounded_away(tmp_path):
    body = "[conv] filters=256 [lrn] kappa=-9 [conv] filters=256 [conv] filters=256 size=3"
    with pytest.raises(dusknet.DusknetError, match="output holds NaN"):
        dusknet.load(*write_model(tmp_path, body), precision="fast").forward(noise(1, 3, 7, 9))


def test_without_the_instruction_fast_is_exact():
    assert not with_int16(emulation.NEON).int16
    assert not with_int16(Target("x86_64", "knl", "+avx2,+avx512f,-avx512bw", 16, 32)).int16
    assert with_int16(Target("x86_64", "haswell", "+avx2,-avx512f", 8, 16)).int16


@pytest.mark.parametrize(
    ("cpu", "lanes", "instruction"),
    [("haswell", 8, "vpmaddwd.*ymm"), ("skylake-avx512", 16, "vpmaddwd.*zmm"), ("znver4", 16, "vpdpwssd.*zmm")],
)
@pytest.mark.parametrize("size", [1, 3])
def test_pairs_take_one_instruction(cpu, lanes, instruction, size):
    target = Target("x86_64-unknown-linux-gnu", cpu, "", lanes, 2 * lanes, int16=True)
    layout, window = Layout(256, 26, 26, lanes, 272), Window(size, 1, size // 2, size // 2)
    code = compiler.assembly(costs.choose(ops.Conv(window, window), layout, layout, target, 2), target)
    assert re.search(instruction, code)
    assert "vpmulld" not in code


@needs_shared
@pytest.mark.skipif(not with_int16(host()).int16, reason="here fast is exact")
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_map_hardly_moves(name):
    from dusknet.evaluation.detector import score_detector

    samples = DataFile(SHARED / "data/coco80/coco80.data").detector_samples("valid", 80)
    exact, fast = (score_detector(real_model(name, precision=p), samples).report() for p in ("exact", "fast"))
    print(f"{name}: {exact['map50']:.5f} exact, {fast['map50']:.5f} fast")
    assert fast != exact
    assert fast["map50"] == pytest.approx(exact["map50"], abs=0.002)
