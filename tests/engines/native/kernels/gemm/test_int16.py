"""precision="fast" on the native engine: the int16 microkernel and its quantization."""

import re

import numpy as np
import pytest

import dusknet
from dusknet.data.discovery import open_dataset
from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.instruction_sets import host, microkernels
from dusknet.engines.native.kernels.gemm.int16 import Int16
from dusknet.engines.native.tuning import search
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, constant, zeros

from graphs import FOREIGN, TARGETS, chosen_kernel, convolve, foreign_assembly, given, variant
from support import SHARED, assert_close, needs_shared, noise, real_model, reference, write_model

WIDTHS = ["8 lanes", "16 lanes"]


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
    got = NativeEngine({}, 2, "fast", TARGETS[width]).compile(graph)(values)
    for pair in zip(got, reference(graph, values), strict=True):
        assert_close(*pair, 1e-2)


def test_a_nan_is_not_rounded_away(tmp_path):
    body = "[conv] filters=256 [lrn] kappa=-9 [conv] filters=256 [conv] filters=256 size=3"
    with pytest.raises(dusknet.DusknetError, match="output holds NaN"):
        dusknet.load(*write_model(tmp_path, body), precision="fast").forward(noise(1, 3, 7, 9))


@needs_shared
@pytest.mark.skipif(Int16 not in microkernels(host(), "fast"), reason="here fast is exact")
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_map_hardly_moves(name):
    from dusknet.evaluation.detector import score_detector

    samples = open_dataset(SHARED / "data/coco80/coco80.data").detector_samples("valid", 80)
    exact, fast = (score_detector(real_model(name, precision=p), samples).report() for p in ("exact", "fast"))
    print(f"{name}: {exact['map50']:.5f} exact, {fast['map50']:.5f} fast")
    assert fast != exact
    assert fast["map50"] == pytest.approx(exact["map50"], abs=0.002)


@pytest.fixture
def run(monkeypatch):
    """A convolution by an int16 kernel with the given fields, and by its reference."""

    def run(y, values, width, **fields):
        monkeypatch.setattr(search, "choose", variant(microkernel="Int16", **fields))
        engine = NativeEngine({}, 2, "fast", TARGETS[width])
        return engine.compile([y])({"input": values})[0], reference([y], {"input": values})[0]

    return run


VARIANTS = {  # channels, window, and the config's fields
    "direct": (96, Window(1), {}),
    "direct strided": (32, Window(1, 2), {}),
    "direct long k": (576, Window(1), {}),
    "winograd fused": (64, Window(3, 1, 1, 1), {"shares_inputs": False}),
    "winograd shared inputs": (96, Window(3, 1, 1, 1), {"shares_inputs": True}),
    "winograd strided": (32, Window(3, 2, 1, 1), {"shares_inputs": False}),
    "winograd strided, shared inputs, several k blocks": (576, Window(3, 2, 1, 1), {"shares_inputs": True}),
    "winograd several k blocks": (576, Window(3, 1, 1, 1), {"shares_inputs": False}),
}


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("name", VARIANTS)
def test_variants(run, name, width):
    channels, window, fields = VARIANTS[name]
    y = convolve(given("input", BATCH, channels, 13, 22), 33, window)
    got, expected = run(y.maximum(0.1 * y), noise(1, channels, 13, 22) - 0.3, width, **fields)
    # Thirteen bits or so are left of each factor, and Winograd's transforms magnify their rounding.
    assert np.linalg.norm(got - expected) / np.linalg.norm(expected) < (5e-4 if window.size == 1 else 1e-2)


@pytest.mark.parametrize(
    ("name", "instruction"),
    [("AVX2", "vpmaddwd.*ymm"), ("AVX-512", "vpmaddwd.*zmm"), ("AVX-512 VNNI", "vpdpwssd.*zmm")],
)
@pytest.mark.parametrize("size", [1, 3], ids=["direct", "winograd"])
def test_pairs_take_one_instruction(name, instruction, size):
    code = foreign_assembly(chosen_kernel(FOREIGN[name], size, "fast"), name)
    assert re.search(instruction, code)
    assert "vpmulld" not in code
