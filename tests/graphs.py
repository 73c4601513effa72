"""Small random graphs, and the targets for which their kernels are checked."""

import numpy as np

from dusknet.engines.native.codegen.target import host, narrowed_to_avx2
from dusknet.graph import ops
from dusknet.graph.ops import BATCH, Window
from dusknet.graph.tensor import Tensor, constant

import emulation

# Where the processor lacks a width, LLVM splits the vectors: that still tests what is generated for it.
TARGETS = {
    "16 lanes": host()._replace(lanes=16, registers=32),
    "8 lanes": narrowed_to_avx2(host()),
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
