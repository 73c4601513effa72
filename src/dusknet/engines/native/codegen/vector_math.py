"""The graph's elementwise functions on vectors, without any call to the C library."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from dusknet.engines.native.codegen.dsl import INT32, Vec, intrinsic, select, target
from dusknet.engines.native.codegen.dtypes import F32, I32

_MANTISSA_BITS = 23
ROUNDER: float = 1.5 * 2**_MANTISSA_BITS
"""Adding this to a float leaves the nearest integer in the low bits of the sum."""

_EXP2 = (1.0, 0.693146978, 0.240222421, 0.0555073374, 0.00967151281, 0.00132647272)
"""The coefficients of a polynomial that gives 2**x for |x| <= 1/2, to 1e-7."""


def _polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _avx512(instruction: str, x: Vec, second: Any) -> Vec:
    unmasked, usual_rounding = (x.value, ir.IntType(16)(-1)), INT32(4)
    name = f"llvm.x86.avx512.mask.{instruction}.ps.512"
    return Vec(intrinsic(name, x.value.type, x.value, second, *unmasked, usual_rounding))


def exp2(x: Vec) -> Vec:
    """2**x, which is 0 from -127 down and infinite from 128 up."""
    if x.lanes == 16 and target().has("avx512dq"):
        fraction = _avx512("reduce", x, INT32(0))  # x - round(x)
        return _avx512("scalef", _polynomial(fraction, _EXP2), (x - fraction).value)
    x = x.maximum(-127).minimum(128)
    biased = x + (ROUNDER + 127)
    power_of_two = (biased.bitcast(I32) << _MANTISSA_BITS).bitcast(F32)
    return _polynomial(x - (biased - (ROUNDER + 127)), _EXP2) * power_of_two


def exp(x: Vec) -> Vec:
    return exp2(x * math.log2(math.e))


def log2(x: Vec) -> Vec:
    """The binary logarithm of positive, finite values."""
    # x = 2**exponent * m, with m between the root of 1/2 and the root of 2
    exponent = (x.bitcast(I32) - x.like(math.sqrt(0.5)).bitcast(I32)) >> _MANTISSA_BITS
    m = (x.bitcast(I32) - (exponent << _MANTISSA_BITS)).bitcast(F32)
    t = (m - 1) / (m + 1)
    series = _polynomial(t * t, [2 / (k * math.log(2)) for k in (1, 3, 5, 7)])
    return t * series + exponent.cast(F32)


def power(x: Vec, exponent: float) -> Vec:
    quarters = abs(exponent) * 4
    if quarters % 1:
        positive = exp2(log2(x) * exponent)
        at_zero = 0 if exponent > 0 else math.inf
        return select(x > 0, positive, x.call("sqrt") + at_zero)  # NaN for a negative base
    # Exponentiation by squaring, starting from the fourth root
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
    near_zero = x * _polynomial(x * x, [1, -1 / 3, 2 / 15])  # the sigmoid form loses digits there
    return select(x.call("fabs") < 0.1, near_zero, 2 * sigmoid(2 * x) - 1)


def lerp(first: Vec, second: Vec, share: Vec) -> Vec:
    return (second - first) * share + first


def truncate(x: Vec) -> Vec:
    """Rounds towards zero. The values must fit an int32."""
    return x.cast(I32).cast(F32)


def floor(x: Vec) -> Vec:
    truncated = truncate(x)
    rounded_down = select(truncated > x, truncated - 1, truncated)
    return select(x.call("fabs") < 2**_MANTISSA_BITS, rounded_down, x)


def reduce_lanes(x: Vec, combine: Callable[[Vec, Vec], Vec]) -> Vec:
    """A horizontal reduction: all the lanes, combined into a vector of one."""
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
