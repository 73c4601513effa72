"""Products that use the adders too. They count as exact, and are held to the usual tolerance."""

import random
import re

import numpy as np
import pytest

from dusknet.engines.native.codegen import jit as compiler
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.kernels.base import Layout
from dusknet.engines.native.kernels.gemm.folded import Folded
from dusknet.engines.native.tuning import cost_model as costs
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, constant, zeros

from graphs import CHANNELS, TARGETS, convolve, some_input
from support import assert_close, meaning, noise


def is_folded(kernel):
    return getattr(kernel, "scaled", None) == Folded()


def run(y, values):
    """By the engine and by the meaning; and whether a kernel was folded."""
    network = NativeEngine({}, 2, TARGETS["16 lanes"]._replace(adders=True)).compile([y])
    folded = any(map(is_folded, network.program.schedule.kernels))
    return network({"input": values})[0], meaning([y], {"input": values})[0], folded


def mix(weight):
    x = Tensor(ops.Input("input"), shape=(BATCH, weight.shape[1], 9, 9))
    return Tensor(ops.Conv(Window(1), Window(1)), x, constant(weight), zeros(len(weight)))


@pytest.mark.parametrize("seed", range(15))
def test_folded_convolutions(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(costs, "choose", lambda *p: rng.choice(list(filter(is_folded, costs.candidates(*p[:5])))))
    x = some_input(rng, rng.choice([16, 48, 64, 96, 576]), least=5)
    size, stride = [(1, 1), (3, 1), (3, 2), (1, 2), (1, 1)][seed % 5]
    y = convolve(x, rng.choice(CHANNELS[5:]), Window(size, stride, size // 2, size // 2))
    got, expected, _ = run(y.maximum(0.1 * y), noise(1, *x.shape[1:]) - 0.3)
    assert_close(got, expected)


def test_each_pixel_and_filter_is_accurate_at_its_own_scale():
    pixels, filters = np.logspace(-9, 9, 81).reshape(9, 9), np.logspace(-6, 6, 256).reshape(-1, 1, 1)
    weight = (noise(256, 256, 1, 1) - 0.5) * filters[..., None]
    got, expected, folded = run(mix(weight), (noise(1, 256, 9, 9) * pixels).astype(np.float32))
    assert folded
    assert_close(got / pixels / filters, expected / pixels / filters, 1e-5)


def test_zeros_stay_zeros():
    got, _, folded = run(mix(noise(256, 256, 1, 1)), np.zeros((1, 256, 9, 9), np.float32))
    assert folded
    assert np.abs(got).max() < 1e-18


@pytest.mark.parametrize("gain", [10, 25, 1e3, 1e7])
def test_a_loud_channel_with_faint_weights_drowns_nothing(gain):
    gains = np.where(np.arange(256) == 5, gain, 1).reshape(-1, 1, 1).astype(np.float32)
    got, expected, _ = run(mix((noise(256, 256, 1, 1) - 0.5) / gains), noise(1, 256, 9, 9) * gains)
    assert_close(got, expected, 1e-5)


def test_sums_keep_their_registers():
    target = Target("x86_64-unknown-linux-gnu", "znver4", "+avx512f", 16, 32, adders=True)
    layout = Layout(256, 26, 26, 16, 272)
    kernel = costs.choose(ops.Conv(Window(1), Window(1)), layout, layout, target, 2)
    blocks = re.split(r"^\.LBB\w+:|^\s+j\w+\s", compiler.assembly(kernel, target), flags=re.MULTILINE)
    hottest = max(blocks, key=lambda code: code.count("vfmadd"))
    assert hottest.count("vfmadd") == 3 * kernel.tile.rows * kernel.tile.vectors
    assert "rsp" not in hottest
