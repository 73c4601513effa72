"""Products in 16-bit integers, which need no calibration. One x86 instruction multiplies and adds two pairs.

Rows and filters have the length that just fits an int16. By Cauchy and Schwarz, their product then fits an int32.
Two channels, a vector apart, share the place of one float.
"""

from llvmlite import ir

from dusknet.engines.native.codegen.control_flow import loop
from dusknet.engines.native.codegen.dsl import I32, Int, Ptr, Vec, builder
from dusknet.engines.native.codegen.vector_math import ROUNDER
from dusknet.engines.native.kernels.gemm.quantization import Rows, Scaled, ScaledSums

_I16 = ir.IntType(16)


class _PairSums(ScaledSums):
    """They are int32."""

    def _multiply_add(self, value: Vec, weight: Vec, total: Vec) -> Vec:
        lanes = total.lanes
        narrow, wide, sums = ir.VectorType(_I16, 2 * lanes), ir.VectorType(I32, 2 * lanes), ir.VectorType(I32, lanes)
        products = builder().mul(*(builder().sext(builder().bitcast(x.value, narrow), wide) for x in (value, weight)))
        sides = (builder().shuffle_vector(products, products, sums(list(range(side, 2 * lanes, 2)))) for side in (0, 1))
        added = builder().add(builder().add(*sides), builder().bitcast(total.value, sums))
        # Unfenced, LLVM regroups the additions of several steps, and runs out of registers.
        return Vec(builder().bitcast(added, total.value.type)).call("arithmetic.fence")

    def _product(self, total: Vec, row_end: Ptr, filter_ends: Ptr) -> Vec:
        return Vec(builder().sitofp(builder().bitcast(total.value, ir.VectorType(I32, total.lanes)), total.value.type))


class Int16(Scaled):
    label = "int16"
    sums = _PairSums
    length = 32760
    channels_a_step = 2
    trailing_places = 1
    spare_registers = 1
    share = 0.55
    vector_cycles = 1.5

    def _write_row(self, rows: Rows, row: Int, scale: Vec) -> None:
        for channel, values in rows.runs(row):
            pairs = map(_paired, values[::2], values[1::2], [scale] * 2)
            (rows.prepared(row) + channel // 2).store_many(pairs, rows.lanes)

    def _write_filters(self, floats: Ptr, prepared: Ptr, scale: Vec, channels: int, width: int) -> None:
        lanes = scale.lanes
        for place in loop(channels // 2):
            low = floats + (place + place // lanes * lanes) * width
            (prepared + place * width).store(_paired(low.load(lanes), (low + lanes * width).load(lanes), scale))


def _paired(low: Vec, high: Vec, scale: Vec) -> Vec:
    lanes = low.lanes
    halves = (builder().bitcast((x * scale + ROUNDER).value, ir.VectorType(_I16, 2 * lanes)) for x in (low, high))
    low_halves = ir.VectorType(I32, 2 * lanes)([2 * (lane + side * lanes) for lane in range(lanes) for side in (0, 1)])
    return Vec(builder().bitcast(builder().shuffle_vector(*halves, low_halves), low.value.type))
