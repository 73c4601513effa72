"""The graph's elementwise functions on vectors, without any call to the C library."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from dusknet.engines.native.codegen.dsl import I32, Vec, builder, intrinsic, select, target

_MANTISSA_BITS = 23
ROUNDER = 1.5 * 2**_MANTISSA_BITS
"""Adding this leaves the nearest whole number in the low bits."""

_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
"""2**x for |x| <= 1/2, to 1e-7."""


def _bits(x: Vec) -> Any:
    return builder().bitcast(x.value, ir.VectorType(I32, x.lanes))


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _avx512(instruction: str, x: Vec, second: Any) -> Vec:
    unmasked, usual_rounding = (x.value, ir.IntType(16)(-1)), I32(4)
    name = f"llvm.x86.avx512.mask.{instruction}.ps.512"
    return Vec(intrinsic(name, x.value.type, x.value, second, *unmasked, usual_rounding))


def exp2(x: Vec) -> Vec:
    """Is 0 from -127 down and infinite from 128 up."""
    if x.lanes == 16 and target().has("avx512dq"):
        fraction = _avx512("reduce", x, I32(0))  # what is left after rounding
        return _avx512("scalef", _polynomial(fraction, _EXP2), (x - fraction).value)
    x = x.maximum(-127).minimum(128)
    biased = x + (ROUNDER + 127)
    bits = _bits(biased)
    power_of_two = Vec(builder().bitcast(builder().shl(bits, bits.type(_MANTISSA_BITS)), x.value.type))
    return _polynomial(x - (biased - (ROUNDER + 127)), _EXP2) * power_of_two


def exp(x: Vec) -> Vec:
    return exp2(x * math.log2(math.e))


def log2(x: Vec) -> Vec:
    """For positive, finite x."""
    bits = _bits(x)
    shift = bits.type(_MANTISSA_BITS)
    # x = 2**exponent * m, with m between the root of 1/2 and the root of 2
    exponent = builder().ashr(builder().sub(bits, _bits(x.like(math.sqrt(0.5)))), shift)
    m = Vec(builder().bitcast(builder().sub(bits, builder().shl(exponent, shift)), x.value.type))
    t = (m - 1) / (m + 1)
    series = _polynomial(t * t, [2 / (k * math.log(2)) for k in (1, 3, 5, 7)])
    return t * series + Vec(builder().sitofp(exponent, x.value.type))


def power(x: Vec, exponent: float) -> Vec:
    quarters = abs(exponent) * 4
    if quarters % 1:
        positive = exp2(log2(x) * exponent)
        at_zero = 0 if exponent > 0 else math.inf
        return select(x > 0, positive, x.call("sqrt") + at_zero)  # NaN for a negative base
    # Binary powers, from the fourth root up
    root = x.call("sqrt")
    factors, result = [root.call("sqrt"), root, x], x.like(1)
    for bit in range(int(quarters).bit_length()):
        if bit == len(factors):
            factors.append(factors[-1] * factors[-1])
        if int(quarters) >> bit & 1:
            result = result * factors[bit]
    return 1 / result if exponent < 0 else result


def sigmoid(x: Vec) -> Vec:
    return 1 / (1 + exp2(x * -math.log2(math.e)))


def tanh(x: Vec) -> Vec:
    near_zero = x * _polynomial(x * x, [1, -1 / 3, 2 / 15])  # where the other form cancels
    return select(x.call("fabs") < 0.1, near_zero, 2 * sigmoid(2 * x) - 1)


def truncate(x: Vec) -> Vec:
    """For what fits an int32."""
    return Vec(builder().sitofp(builder().fptosi(x.value, ir.VectorType(I32, x.lanes)), x.value.type))


def floor(x: Vec) -> Vec:
    truncated = truncate(x)
    rounded_down = select(truncated > x, truncated - 1, truncated)
    return select(x.call("fabs") < 2**_MANTISSA_BITS, rounded_down, x)


def reduce_lanes(x: Vec, combine: Callable[[Vec, Vec], Vec]) -> Vec:
    """Combines all the lanes into one."""
    while (half := x.lanes // 2) > 0:
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, 2 * half)))
    return x


FUNCTIONS: dict[str, Callable[..., Vec]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": Vec.maximum,
    "minimum": Vec.minimum,
    "exp": exp,
    "sqrt": lambda x: x.call("sqrt"),
    "floor": floor,
    "abs": lambda x: x.call("fabs"),
    "tanh": tanh,
    "sigmoid": sigmoid,
    "if_greater": lambda a, b, then, otherwise: select(a > b, then, otherwise),
}
