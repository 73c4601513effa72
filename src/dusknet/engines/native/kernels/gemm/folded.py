"""Float32 products that also use the processor's adders (Winograd, "A New Algorithm for Inner Product", 1968).

    x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1

The last two terms belong to the row and to the filter alone, so they are summed beforehand, as their excess. Of each
four channels the first two are folded in this way, which takes three multiplications and two additions in all.
Rows and filters have equal lengths, or the larger would drown the smaller in those additions.
"""

import operator
from collections.abc import Sequence

import numpy as np

from dusknet.engines.native.codegen.control_flow import Var, loop
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec
from dusknet.engines.native.codegen.vector_math import reduce_lanes
from dusknet.engines.native.kernels.gemm.quantization import Rows, Scaled, ScaledSums
from dusknet.graph.ops import Array

_PERIOD = 4
_WIDEST_SPREAD = 30


def can_fold(weight: Array) -> bool:
    """A row is rounded by the measure of its largest channels, so none may count for much less than the others."""
    squares = np.einsum("fcij,fcij->c", weight, weight)
    return bool(squares.mean() <= _WIDEST_SPREAD**2 * squares.min())


class _FoldedSums(ScaledSums):
    def add_products(self, rows: Sequence[Ptr], offsets: Sequence[int], weights: Ptr) -> None:
        lanes, vectors = self._lanes, len(self._sums[0])
        for step in range(0, len(offsets), _PERIOD):
            first, second, *others = offsets[step : step + _PERIOD]
            panel = (weights + step * self._width).load_many(2 * vectors, lanes, lanes)
            for row, totals in zip(rows, self._sums, strict=True):
                x0, x1 = (row + first).broadcast(lanes), (row + second).broadcast(lanes)
                for total, w0, w1 in zip(totals, panel[:vectors], panel[vectors:], strict=True):
                    total.value = total.value.plus_product(x0 + w1, x1 + w0)
            super().add_products(rows, others, weights + (step + 2) * self._width)

    def _product(self, total: Vec, row_end: Ptr, filter_ends: Ptr) -> Vec:
        return total - (row_end + 1).broadcast(total.lanes) - (filter_ends + self._width).load(total.lanes)


class Folded(Scaled):
    label = "folded"
    sums = _FoldedSums
    length = 1
    channels_a_step = 1
    trailing_places = 2  # the second is the excess
    spare_registers = 5
    share = 0.78
    vector_cycles = 4

    def _write_row(self, rows: Rows, row: Int, scale: Vec) -> None:
        prepared, lanes = rows.prepared(row), rows.lanes
        neighbours, excess = [lane ^ 1 for lane in range(lanes)], Var(Vec.full(0, lanes))
        for channel, values in rows.runs(row):
            (prepared + channel).store_many(scaled := [x * scale for x in values], lanes)
            first, *others = (x * x.shuffle(neighbours) for x in scaled)
            excess.value += sum(others, first)
        (prepared + (rows.channels + 1)).store(
            reduce_lanes(excess.value.shuffle(range(0, lanes, _PERIOD)), operator.add)
        )

    def _write_filters(self, floats: Ptr, prepared: Ptr, scale: Vec, channels: int, width: int) -> None:
        excess = Var(scale.like(0))
        for channel in loop(0, channels, _PERIOD):
            values = [w * scale for w in (floats + channel * width).load_many(_PERIOD, width, scale.lanes)]
            (prepared + channel * width).store_many(values, width)
            excess.value += values[0] * values[1]
        (prepared + (channels + 1) * width).store(excess.value)
