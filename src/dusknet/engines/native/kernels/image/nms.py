"""Greedy non-maximum suppression."""

from dataclasses import dataclass

from dusknet.engines.native.codegen import Bool, Int, Ptr, Var, Vec, loop, per_line, select, vector_math, when, while_
from dusknet.engines.native.codegen.dsl import target
from dusknet.engines.native.kernels import Arguments, Kernel
from dusknet.vision.boxes import Arithmetic, overlap_by

MARGIN = per_line()
"""Spare floats after each row of the table, since boxes are compared a vector at a time."""


def _ratio(part: Vec, whole: Vec) -> Vec:
    return select(whole.equals(whole.like(0)), whole, part / whole)


_VECTORS = Arithmetic(Vec.minimum, Vec.maximum, _ratio, vector_math.power)


@dataclass(frozen=True)
class Suppression(Kernel):
    """Takes the overlap limit, and a table with rows for x, y, width, height, class, and a flag for suppressed boxes.

    The table's boxes are sorted by class, and then best first. Bounds count them.
    """

    exponent: float | None

    def emit(self, arguments: Arguments) -> None:
        limit, table = arguments.operands(2)
        *box, classes, suppressed = (table + (arguments.last + MARGIN) * row for row in range(6))
        for best in loop(arguments.last):
            with when(((suppressed + best).load(1) < 1).first_lane()):
                self._suppress(best, arguments.last, box, classes, suppressed, limit)

    def _suppress(self, best: Int, count: Int, box: list[Ptr], classes: Ptr, suppressed: Ptr, limit: Ptr) -> None:
        """Flags the later boxes of the same class that overlap box `best` by more than the limit."""
        lanes, other = target().lanes, Var(best + 1)
        own, own_class = [(row + best).broadcast(lanes) for row in box], (classes + best).broadcast(lanes)

        def same_class() -> Bool:
            return (classes + other.value).load(lanes).equals(own_class)

        with while_(lambda: (other.value < count) & same_class().first_lane()):
            others, flags = [(row + other.value).load(lanes) for row in box], suppressed + other.value
            overlaps = same_class() & (overlap_by(_VECTORS, own, others, self.exponent) > limit.broadcast(lanes))
            flags.store(select(overlaps, Vec.full(1, lanes), flags.load(lanes)))
            other.value += lanes
