"""Dynamic per-row quantization, which needs no calibration.

Each row of A and each column of B is scaled to the same Euclidean norm and rounded. By Cauchy and Schwarz, a dot
product is then at most that norm squared, so no accumulator can overflow. A float32 scale follows the packed values.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

from dusknet.engines.native.codegen import F32, Int, Ptr, Var, Vec, loop
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.codegen.vector_math import reduce_lanes
from dusknet.engines.native.kernels import Layout
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel


class QuantizedMicrokernel(Microkernel):
    """A microkernel with integer operands, and the packing that quantizes them."""

    quantized = True
    norm: ClassVar[float]
    """The norm that rows and columns are scaled to."""

    def narrow(self, values: Sequence[Vec]) -> Vec:
        """Rounds `k_step` float vectors to the operand type and interleaves them, so that each lane has one of each."""
        raise NotImplementedError

    @classmethod
    def packed_length(cls, k: int) -> int:
        return k + F32.itemsize // cls.operand.itemsize

    @classmethod
    def suits(cls, source: Layout, result: Layout, target: Target) -> bool:
        return result.lanes == target.lanes and source.channels % (cls.k_step * target.lanes) == 0

    def pack_a(self, rows: int, k: int, source: Callable[[Int], Ptr], packed: Ptr, stride: int) -> None:
        """Quantizes rows of k floats. Scales come first, in a loop of their own, so that their roots can overlap."""
        lanes, run = self.lanes, 4 if k % (4 * self.lanes) == 0 else self.k_step

        def runs(row: Int) -> Iterator[tuple[Int, list[Vec]]]:
            floats = source(row)
            for start in loop(0, k, run * lanes):
                yield start, (floats + start).load_many(run, lanes, lanes)

        for row in loop(rows):
            squares = [Var(Vec.full(0, lanes)) for _ in range(2)]
            for _, values in runs(row):
                for index, x in enumerate(values):
                    squares[index % 2].value += x * x
            total = reduce_lanes(squares[0].value + squares[1].value, operator.add)
            (packed + row * stride + k).view(F32).store(self._scale(total))
        for row in loop(rows):
            inverse = (1 / (packed + row * stride + k).view(F32).load(1)).shuffle([0] * lanes)
            for start, values in runs(row):
                steps = ([x * inverse for x in values[i : i + self.k_step]] for i in range(0, run, self.k_step))
                (packed + row * stride + start).store_many(map(self.narrow, steps), self.k_step * lanes)

    def pack_b(self, k: int, source: Ptr, packed: Ptr) -> None:
        """Quantizes a [k][nr] panel of floats. As in `pack_a`, the values of one k step lie a vector apart along k."""
        lanes, nr, k_step = self.lanes, self.nr, self.k_step
        for column in loop(0, nr, lanes):
            squares = Var(Vec.full(0, lanes))
            for row in loop(k):
                x = (source + (row * nr + column)).load(lanes)
                squares.value += x * x
            ((packed + k * nr).view(F32) + column).store(scale := self._scale(squares.value))
            inverse = 1 / scale
            for step in loop(k // k_step):
                first = source + ((step // lanes * (k_step * lanes) + step % lanes) * nr + column)
                values = [x * inverse for x in first.load_many(k_step, lanes * nr, lanes)]
                (packed + (step * nr + column) * k_step).store(self.narrow(values))

    def _scale(self, squares: Vec) -> Vec:
        """The real value of a quantized 1, from the sum of a row's squares."""
        return (squares + 1e-30).call("sqrt") * (1 / self.norm)
