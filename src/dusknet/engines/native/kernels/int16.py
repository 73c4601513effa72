"""Products in 16-bit integers, which need no calibration. One x86 instruction multiplies and adds two pairs.

Each row of inputs and each filter is scaled to the length that just fits an int16. By Cauchy and Schwarz,
their product then fits an int32. Two channels, a vector apart, share the place of one float, and after the
last pair comes the float that undoes the scaling.
"""

import operator
from collections.abc import Sequence

from llvmlite import ir

from dusknet.engines.native.dsl import I32, Ptr, Vec, code
from dusknet.engines.native.flow import Var, loop
from dusknet.engines.native.kernels.product import Sums
from dusknet.engines.native.vector_math import ROUNDER, across_lanes

_I16 = ir.IntType(16)
_LENGTH = 32760


def places(channels: int) -> int:
    """Floats that a row of that many channels takes."""
    return channels // 2 + 1


def rounding_cycles(vectors: int) -> float:
    """For a row."""
    return 12 + 1.5 * vectors


def _paired(low: Vec, high: Vec, scale: Vec) -> Vec:
    lanes = low.lanes
    halves = (code().bitcast((x * scale + ROUNDER).value, ir.VectorType(_I16, 2 * lanes)) for x in (low, high))
    low_halves = ir.VectorType(I32, 2 * lanes)([2 * (lane + side * lanes) for lane in range(lanes) for side in (0, 1)])
    return Vec(code().bitcast(code().shuffle_vector(*halves, low_halves), low.value.type))


def _step_of(squares: Vec) -> Vec:
    """What an integer's 1 stands for."""
    return (squares + 1e-30).call("sqrt") * (1 / _LENGTH)


def round_row(floats: Ptr, pairs: Ptr, channels: int, lanes: int) -> None:
    run = lanes * (4 if channels % (4 * lanes) == 0 else 2)
    squares = [Var(Vec.of(0, lanes)) for _ in range(2)]
    for channel in loop(0, channels, run):
        for index, x in enumerate((floats + channel).load_many(run // lanes, lanes, lanes)):
            squares[index % 2].value += x * x
    step = _step_of(across_lanes(squares[0].value + squares[1].value, operator.add))
    (pairs + channels // 2).store(step)
    scale = (1 / step).pick([0] * lanes)
    for channel in loop(0, channels, run):
        values = (floats + channel).load_many(run // lanes, lanes, lanes)
        (pairs + channel // 2).store_many(map(_paired, values[::2], values[1::2], [scale] * 2), lanes)


def round_filters(floats: Ptr, pairs: Ptr, channels: int, width: int, lanes: int) -> None:
    """Both are [channel][filter]."""
    for vector in loop(0, width, lanes):
        squares = Var(Vec.of(0, lanes))
        for channel in loop(channels):
            x = (floats + (channel * width + vector)).load(lanes)
            squares.value += x * x
        step = _step_of(squares.value)
        (pairs + (channels // 2 * width + vector)).store(step)
        scale = 1 / step
        for place in loop(channels // 2):
            low = floats + ((place + place // lanes * lanes) * width + vector)
            (pairs + (place * width + vector)).store(_paired(low.load(lanes), (low + lanes * width).load(lanes), scale))


class PairSums(Sums):
    """They start at zero, and are int32 until `to_floats`."""

    def _multiply_add(self, value: Vec, weight: Vec, total: Vec) -> Vec:
        lanes = total.lanes
        narrow, wide, sums = ir.VectorType(_I16, 2 * lanes), ir.VectorType(I32, 2 * lanes), ir.VectorType(I32, lanes)
        products = code().mul(*(code().sext(code().bitcast(x.value, narrow), wide) for x in (value, weight)))
        sides = (code().shuffle_vector(products, products, sums(list(range(side, 2 * lanes, 2)))) for side in (0, 1))
        added = code().add(code().add(*sides), code().bitcast(total.value, sums))
        # Unfenced, LLVM regroups the additions of several steps, and runs out of registers.
        return Vec(code().bitcast(added, total.value.type)).call("arithmetic.fence")

    def to_floats(self, row_steps: Sequence[Ptr], filter_steps: Ptr) -> None:
        for r, v, total in self:
            whole = code().sitofp(code().bitcast(total.value, ir.VectorType(I32, total.lanes)), total.value.type)
            steps = (filter_steps + v * total.lanes).load(total.lanes), row_steps[r].splat(total.lanes)
            self._sums[r][v].value = Vec(whole) * steps[0] * steps[1]
