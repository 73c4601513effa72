"""Small random graphs, and the targets for which their kernels are checked."""

import random
import re

import numpy as np
import pytest

from dusknet.engines.native.codegen.jit import assembly
from dusknet.engines.native.instruction_sets import host, microkernels, target_for
from dusknet.engines.native.kernels.layout import Layout
from dusknet.engines.native.tuning import search
from dusknet.engines.native.tuning.candidates import candidates
from dusknet.engines.native.tuning.problem import Problem
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, constant

import emulation

# Where the processor lacks a width, LLVM splits the vectors: that still tests what is generated for it.
_WITHOUT_AVX512 = re.sub(r"\+(?=avx512|avx10)", "-", host().features)
TARGETS = {
    "16 lanes": host()._replace(isa="AVX-512", lanes=16, registers=32),
    "8 lanes": host()._replace(isa="AVX2", features=_WITHOUT_AVX512, lanes=8, registers=16),
    "NEON": emulation.NEON,
}
FOREIGN = {
    "AVX-512": target_for("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f,+avx512bw"),
    "AVX-512 VNNI": target_for("x86_64-unknown-linux-gnu", "znver4", "+avx512f,+avx512bw"),
    "AVX2": target_for("x86_64-unknown-linux-gnu", "haswell", "+avx2"),
    "SSE2": target_for("x86_64-unknown-linux-gnu", "x86-64", ""),
    "Windows": target_for("x86_64-pc-windows-msvc", "haswell", "+avx2"),
    "NEON": emulation.NEON,
}
CHANNELS = [1, 2, 3, 5, 8, 12, 16, 17, 24, 33, 48, 70]


def some_input(rng, channels=None, least=1, most=30):
    shape = (BATCH, channels or rng.choice(CHANNELS), rng.randint(least, most), rng.randint(least, most))
    return Tensor(ops.Input("input"), shape=shape)


def convolve(x, filters, rows, columns=None, groups=1):
    columns, values = columns or rows, np.random.default_rng(filters)
    shape = (filters, x.channels // groups, rows.size, columns.size)
    weight = values.normal(0, np.prod(shape[1:]) ** -0.5, shape)
    return Tensor(ops.Conv(rows, columns, groups), x, constant(weight), constant(values.normal(size=filters)))


def some_window(rng, dilations=(1, 1, 2)):
    size, margin = rng.choice([1, 2, 3, 3, 5]), rng.randint(0, 3)
    return Window(size, rng.choice([1, 1, 2, 3]), margin, margin, rng.choice(dilations))


def given(name, *shape):
    return Tensor(ops.Input(name), shape=shape)


def variant(seed=0, where=lambda kernel: True, **fields):
    """A `choose` for the planner: any candidate with these fields, whose kernel passes `where`. There must be one."""

    def choose(problem):
        configs = [config for config in candidates(problem) if config == config._replace(**fields)]
        return random.Random(seed).choice([config for config in configs if where(problem.kernel(config))])

    return choose


def is_winograd(kernel):
    return kernel.label.startswith("winograd")


def foreign_assembly(generator, name):
    try:
        return assembly(generator, FOREIGN[name])
    except RuntimeError as error:
        pytest.skip(f"this llvmlite cannot generate for {name}: {error}")


def chosen_kernel(target, size, precision="exact"):
    """The kernel that a target gets for a convolution of 256 channels."""
    layout, window = Layout(256, 26, 26, target.lanes, 272), Window(size, 1, size // 2, size // 2)
    problem = Problem(ops.Conv(window, window), layout, layout, target, 2, tuple(microkernels(target, precision)))
    return problem.kernel(search.choose(problem))
