"""The int16 microkernel for x86, where one instruction (vpmaddwd, or vpdpwssd with VNNI) multiplies and adds pairs."""

from collections.abc import Sequence

from dusknet.engines.native.codegen import F32, I16, I32, Vec
from dusknet.engines.native.codegen.vector_math import ROUNDER
from dusknet.engines.native.kernels.gemm.quantization import QuantizedMicrokernel


class Int16(QuantizedMicrokernel):
    operand, accumulator = I16, I32
    precisions = ("fast",)
    k_step = 2
    spare_registers = 1
    cost = 0.55
    norm = 32760

    def multiply_add(self, a: Vec, b: Vec, total: Vec) -> Vec:
        products = a.cast(I32) * b.cast(I32)  # LLVM matches this pattern to the one instruction
        evens, odds = (products.shuffle(range(side, products.lanes, 2)) for side in (0, 1))
        # Without the fence, which takes only floats, LLVM regroups the additions of several steps and spills.
        return (evens + odds + total).bitcast(F32).call("arithmetic.fence").bitcast(I32)

    def narrow(self, values: Sequence[Vec]) -> Vec:
        first, second = ((x + ROUNDER).bitcast(I16) for x in values)
        return first.shuffle([2 * (lane + side * self.lanes) for lane in range(self.lanes) for side in (0, 1)], second)
