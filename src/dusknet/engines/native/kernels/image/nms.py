"""Greedy non-maximum suppression."""

from dataclasses import dataclass

from dusknet.engines.native.codegen import vector_math
from dusknet.engines.native.codegen.control_flow import Var, loop, when, while_
from dusknet.engines.native.codegen.dsl import Bool, Int, Ptr, Vec, select, target
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Arguments, Kernel
from dusknet.vision.boxes import Arithmetic, overlap_by

MARGIN = LINE
"""Spare floats after each row of the table, since rivals are taken a vector at a time."""


def _ratio(part: Vec, whole: Vec) -> Vec:
    return select(whole.equals(whole.like(0)), whole, part / whole)


_VECTORS = Arithmetic(Vec.minimum, Vec.maximum, _ratio, vector_math.power)


@dataclass(frozen=True)
class Suppression(Kernel):
    """Takes the limit, and a table with rows for x, y, width, height, class, and zeros that become 1 for the losers.

    The table's boxes are sorted by class, and then best first. The part counts them.
    """

    exponent: float | None

    def emit(self, call: Arguments) -> None:
        limit, table = call.operands(2)
        *box, classes, lost = (table + (call.last + MARGIN) * row for row in range(6))
        for best in loop(call.last):
            with when(((lost + best).load(1) < 1).first_lane()):
                self._beat_rivals(best, call.last, box, classes, lost, limit)

    def _beat_rivals(self, best: Int, count: Int, box: list[Ptr], classes: Ptr, lost: Ptr, limit: Ptr) -> None:
        lanes, rival = target().lanes, Var(best + 1)
        own, own_class = [(row + best).broadcast(lanes) for row in box], (classes + best).broadcast(lanes)

        def alike() -> Bool:
            return (classes + rival.value).load(lanes).equals(own_class)

        with while_(lambda: (rival.value < count) & alike().first_lane()):
            others, flags = [(row + rival.value).load(lanes) for row in box], lost + rival.value
            beaten = alike() & (overlap_by(_VECTORS, own, others, self.exponent) > limit.broadcast(lanes))
            flags.store(select(beaten, Vec.full(1, lanes), flags.load(lanes)))
            rival.value += lanes
