"""Each kernel against the NumPy meaning, on odd sizes and channel counts, for every vector width."""

import random
import re

import numpy as np
import pytest

from dusknet.engines.native import resize as resizer
from dusknet.engines.native.codegen import jit as compiler
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.engine import NativeEngine
from dusknet.engines.native.kernels.base import Layout
from dusknet.engines.native.kernels.elementwise import Move
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.image.nms import Suppression
from dusknet.engines.native.kernels.image.warp import Warp
from dusknet.engines.native.kernels.winograd.transforms import Scheme, most_outputs, transform
from dusknet.engines.native.planning.backward import GradientPlanner
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.schedule.call_table import Schedule
from dusknet.engines.native.tuning import cost_model as costs
from dusknet.graph import ops
from dusknet.graph.activations import ACTIVATIONS
from dusknet.graph.autodiff import Autodiff
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.passes import for_inference
from dusknet.graph.tensor import Tensor, concat, if_greater
from dusknet.vision.fit import FILL, Fit

import emulation
from graphs import CHANNELS, TARGETS, convolve, some_input, some_window
from support import assert_close, photo


def choose_at_random(monkeypatch, rng, direct):
    """Every candidate must be right, and not just the one that is cheapest on this machine."""

    def choose(*problem):
        kernels = list(costs.candidates(*problem[:5]))
        return rng.choice([kernel for kernel in kernels if isinstance(kernel, Direct) == direct] or kernels)

    monkeypatch.setattr(costs, "choose", choose)


@pytest.mark.parametrize("seed", range(12))
def test_direct_convolution(check, seed, monkeypatch):
    rng = random.Random(seed)
    choose_at_random(monkeypatch, rng, direct=True)
    groups = rng.choice([1, 1, 2, 3, 8])
    x = some_input(rng, groups * rng.choice(CHANNELS[:9]), least=9)
    filters = groups * rng.choice(CHANNELS)
    pointwise = convolve(x, rng.choice(CHANNELS), Window(1))
    check(x, pointwise, convolve(x + 1, filters, some_window(rng), some_window(rng), groups).maximum(0))


@pytest.mark.parametrize("seed", range(3))
def test_convolution_that_is_seldom_chosen(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, least=9)
    check(x, if_greater(1.2, x.slice(1, 0, 1), 7, convolve(x, rng.choice(CHANNELS), Window(1))))


@pytest.mark.parametrize("seed", range(20))
def test_winograd_convolution(check, seed, monkeypatch):
    rng = random.Random(seed)
    choose_at_random(monkeypatch, rng, direct=False)
    x = some_input(rng, rng.choice([8, 9, 16, 30, 67, 150, 300]), least=5, most=rng.choice([14, 50]))
    size, stride = rng.choice([(3, 1), (3, 1), (3, 2), (2, 1), (5, 1), (4, 2), (5, 2)])
    margin = rng.choice([0, size // 2, size // 2, size + 4])
    y = convolve(x, rng.choice(CHANNELS), Window(size, stride, margin, margin))
    check(x, y * np.linspace(1, 2, y.channels).reshape(1, -1, 1, 1))


@pytest.mark.parametrize("seed", range(10))
def test_convolution_that_pools(check, seed, monkeypatch):
    rng = random.Random(seed)
    choose_at_random(monkeypatch, rng, direct=seed < 2)
    stride, halving = rng.choice([1, 1, 2]), Window(2, 2, 0, 1)
    shape = (BATCH, rng.choice([8, 17, 40]), *(2 * stride * rng.randint(1, 12) for _ in range(2)))
    x = Tensor(ops.Input("input"), shape=shape)
    y = Tensor(ops.MaxPool(halving, halving), convolve(x, rng.choice(CHANNELS), Window(3, stride, 1, 1)))
    check(x, y.maximum(0.1 * y), batch=rng.choice([1, 2]))


@pytest.mark.parametrize("seed", range(8))
def test_depthwise_convolution(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, least=9, most=45)
    check(x, convolve(x, x.channels, some_window(rng), some_window(rng), x.channels).maximum(0))


@pytest.mark.parametrize("seed", range(8))
def test_max_pool(check, seed):
    rng = random.Random(seed)
    x, size = some_input(rng, most=45), rng.choice([1, 2, 3, 5, 9, 13])
    rows, columns = (Window(size, rng.randint(1, 3), (size - 1) // 2, size // 2) for _ in range(2))
    check(x, Tensor(ops.MaxPool(rows, columns), x - 5), Tensor(ops.DepthMax(rng.randint(1, x.channels)), x))


def some_chain(rng, x):
    for _ in range(rng.randint(2, 4)):
        wide, window = convolve(x, rng.choice([8, 20]), Window(1)).maximum(0), some_window(rng)
        window = window._replace(stride=rng.choice([1, 1, 2]) if x.shape[2] > 30 else 1)
        beside = Window(3, 1, 1, 1)
        x = rng.choice([
            convolve(wide, wide.channels, window, beside, wide.channels),
            convolve(convolve(wide, wide.channels, beside, beside, wide.channels), x.channels, Window(1)) + x,
            concat([Tensor(ops.MaxPool(beside, beside), wide), wide * 2], 1),
            convolve(wide, 4, window, beside).upsample(window.stride),
        ])  # fmt: skip
    return x


@pytest.mark.parametrize("target", [TARGETS["8 lanes"]._replace(cache=6000)], ids=["a small cache"])
@pytest.mark.parametrize("seed", range(10))
def test_bands_keep_the_rows_that_they_share(check, target, seed):
    rng = random.Random(seed)
    x, batch = Tensor(ops.Input("input"), shape=(BATCH, 5, rng.randint(40, 70), 13)), rng.choice([1, 1, 2])

    def keeps_rows(y):
        plan, _ = GradientPlanner(target, 2, batch).plan(for_inference([y], {}))
        return Move() in Schedule(plan.steps, target, 2).kernels

    check(x, next(filter(keeps_rows, (some_chain(rng, x) for _ in range(20)))), batch=batch)


@pytest.mark.parametrize("seed", range(6))
def test_reductions_and_broadcasts(check, seed):
    x = some_input(random.Random(seed))
    check(x, x.sum(2, 3) * x, x.softmax(1), x.softmax(2), x - x.max(3), (x - 9).max(1, 2, 3))


@pytest.mark.parametrize("seed", range(6))
def test_rearrangements(check, seed):
    rng = random.Random(seed)
    x = some_input(rng, least=3, most=12)
    doubled, start = x * 2, rng.randrange(x.channels)
    joined = concat([doubled, x.slice(1, start, x.channels), x.exp(), doubled], 1)
    check(
        x, concat([x.abs(), joined, x.floor()], 1), joined.upsample(3) + 1, x.pad((1, 2), (0, 3), (2, 1)),
        x.slice(2, 1, 3).slice(3, 0, x.shape[3], 2), x.transpose(0, 3, 1, 2).flatten(),
        x.reshape(BATCH, x.size).pad((3, 1)).gather(1, np.arange(x.size + 4)[::-2]),
    )  # fmt: skip


@pytest.mark.parametrize("spread", [1e-4, 1, 40])
def test_activations(check, spread):
    x = Tensor(ops.Input("input"), shape=(BATCH, 19, 5, 7))
    names = [name for name in ACTIVATIONS if spread < 40 or name != "normalize_channels_softmax"]
    check(x, *(ACTIVATIONS[name](x) for name in names), spread=spread)


def test_powers(check):
    x = Tensor(ops.Input("input"), shape=(BATCH, 9, 5, 7))
    check(x, x**3, x**0, *((x.abs() + 0.01) ** exponent for exponent in (-0.75, -0.6, 0.25, -1, 1.37, 2.5)))


class Exact(np.ndarray):
    """Stands in for a generated vector, in float64."""

    def multiply_add(self, factor, addend):
        return self * factor + addend


def transformed(matrix, values):
    return np.concatenate(list(transform(matrix, values[:, None].view(Exact))))


@pytest.mark.parametrize(("size", "stride"), [(2, 1), (3, 1), (3, 2), (4, 2), (5, 1), (5, 2)])
def test_toom_cook_matrices_convolve_exactly(size, stride):
    window, values = Window(size, stride), np.random.default_rng(0)
    for outputs in range(2, most_outputs(window) + 1):
        scheme = Scheme(outputs, window)
        data, taps = values.normal(size=scheme.span), values.normal(size=size)
        points = transformed(scheme.matrices.data, data) * transformed(scheme.matrices.filter, taps)
        assert len(points) == scheme.products
        assert_close(transformed(scheme.matrices.result, points), np.correlate(data, taps)[::stride], 1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_resize(target, seed, tmp_path):
    rng = random.Random(seed)
    size, canvas = ((rng.choice([1, 2, 7, 33]), rng.choice([1, 3, 20, 41])) for _ in range(2))
    pixels = np.dstack([photo(*size), photo(*size, seed=1)])[..., : [1, 3, 3, 4, 6, 2][seed]].copy()
    fit = rng.choice([Fit.stretch, Fit.letterbox, Fit.cover])(size, canvas)
    expected = pixels.transpose(2, 0, 1) / 255
    for axis in (0, 1):
        at, const = fit.samples(axis), np.arange(size[axis])
        expected = np.apply_along_axis(lambda v: np.interp(at, const, v, left=FILL), 2 - axis, expected)  # noqa: B023
    if target is emulation.NEON:
        kernel, arguments = resizer.prepare(pixels, fit)
        (got,) = emulation.emulate(resizer.plan_for(kernel), arguments, [expected.shape], tmp_path)
    else:
        (got,) = resizer.Resizer(NativeEngine({}, 2, target))(pixels, fit)
    assert_close(got, expected)


FOREIGN = {
    "AVX-512": Target("x86_64-unknown-linux-gnu", "skylake-avx512", "", 16, 32),
    "AVX2": Target("x86_64-unknown-linux-gnu", "haswell", "", 8, 16),
    "SSE2": Target("x86_64-unknown-linux-gnu", "x86-64", "", 4, 16),
    "Windows": Target("x86_64-pc-windows-msvc", "haswell", "", 8, 16),
    "NEON": emulation.NEON,
}


def foreign_assembly(generator, name):
    try:
        return compiler.assembly(generator, FOREIGN[name])
    except RuntimeError as error:
        pytest.skip(f"this llvmlite cannot generate for {name}: {error}")


@pytest.mark.parametrize("name", FOREIGN)
def test_kernels_call_nothing(name):
    x = Tensor(ops.Input("input"), shape=(BATCH, 64, 30, 30))
    y = convolve(x, 64, Window(3, 1, 1, 1))
    graph = [ACTIVATIONS["gelu"](y).floor() ** 0.3, x.pad((3, 4), (1, 1), (2, 2))]
    steps = Planner(FOREIGN[name], threads=2).plan(for_inference(graph, {}))[0].steps
    for kernel in (Suppression(0.6), *(step.kernel for step in steps)):
        assert not re.search(r"^\s+(callq?|blr?)\s", foreign_assembly(kernel, name), re.MULTILINE)


@pytest.mark.parametrize("name", FOREIGN)
def test_training_kernels_call_nothing(name):
    shapes = {"input": (BATCH, 64, 20, 20), "filters": (48, 64, 3, 3), "vector": (1, 48, 1, 1)}
    x, filters, vector = (Tensor(ops.Input(key), shape=shape) for key, shape in shapes.items())
    y = Tensor(ops.Conv(Window(3, 2, 1, 1), Window(3, 2, 1, 1)), x, filters, vector)
    y = Tensor(ops.MaxPool(Window(2, 2), Window(2, 2)), Tensor(ops.BatchNorm(training=True), y, *[vector] * 4))
    gradients = Autodiff([y], 4).gradients([Tensor(ops.Input("seed"), shape=y.shape)], [x, filters, vector])
    steps = GradientPlanner(FOREIGN[name], 2, 4).plan(list(gradients.values()))[0].steps
    for kernel in (Warp(1), Warp(3), *(step.kernel for step in steps)):
        assert not re.search(r"^\s+(callq?|blr?)\s", foreign_assembly(kernel, name), re.MULTILINE)


@pytest.mark.parametrize(("name", "register"), [("AVX-512", "zmm"), ("AVX2", "ymm"), ("NEON", r"v\d+\.4s")])
@pytest.mark.parametrize("size", [1, 3])
def test_inner_products_stay_in_full_width_registers(name, register, size):
    layout = Layout(256, 26, 26, FOREIGN[name].lanes, 272)
    window = Window(size, 1, size // 2, size // 2)
    kernel = costs.choose(ops.Conv(window, window), layout, layout, FOREIGN[name], 2)
    blocks = re.split(r"^\.LBB\w+:", foreign_assembly(kernel, name), flags=re.MULTILINE)
    loops = [re.split(r"^\s+(?:j\w+|b\.\w+)\s", block, flags=re.MULTILINE)[0] for block in blocks]
    hottest = max(loops, key=lambda code: len(re.findall("vfmadd|fmla", code)))
    assert re.search(register, hottest)
    assert not re.search(r"mm\d+.*\(%rsp\)|\(%rsp\).*mm\d|q\d+, \[(sp|x29)", hottest)
