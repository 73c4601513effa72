"""Non-maximum suppression as a graph of fixed shapes.

ONNX's own NonMaxSuppression knows only the plain IoU, which is not the rule of cfgs with an `nms_kind`, and the shape
of its output depends on the picture. This is Cluster-NMS (Zheng et al.), which converges to the greedy result.
"""

from dataclasses import dataclass

import numpy as np

from dusknet.graph.ops import BATCH, Array, Op, Shape
from dusknet.graph.tensor import Tensor, concat, if_greater
from dusknet.layers.head import fields
from dusknet.vision.boxes import Arithmetic, overlap_by

CANDIDATES, BOXES = 512, 300
"""How many of a picture's best pairs of box and class enter NMS, and how many survivors are given."""
ROUNDS = 16
"""Each round settles one more link of a chain of boxes in which each beats the next."""

_TENSORS = Arithmetic(Tensor.minimum, Tensor.maximum, lambda part, whole: part / whole.maximum(1e-30), Tensor.__pow__)


@dataclass(frozen=True)
class TopRows(Op):
    """Inputs: keys[batch][rows][1], table[batch][rows][fields]. Gives the `count` rows of largest key, in order."""

    count: int

    def shape(self, *inputs: Shape) -> Shape:
        return (inputs[1][0], self.count, inputs[1][2])

    def reference(self, *inputs: Array) -> Array:
        keys, table = inputs
        return np.take_along_axis(table, np.argsort(-keys, 1, kind="stable")[:, : self.count], 1)


def survivors(boxes: Tensor, scores: Tensor, threshold: float, limit: float, exponent: float | None) -> Tensor:
    """The boxes that `Model.detect` keeps, as rows of x, y, width, height, score and class: best first, then zeros."""
    candidates = _best_pairs(boxes, scores)
    kept = if_greater(fields(candidates, 4, 5), threshold, 1, 0)
    if limit:
        kept = _unbeaten(candidates, kept, limit, exponent)
    return _best(fields(candidates, 4, 5) * kept, candidates * kept, BOXES)


def _best(keys: Tensor, table: Tensor, count: int) -> Tensor:
    return Tensor(TopRows(min(count, table.shape[1])), keys, table)


def _best_pairs(boxes: Tensor, scores: Tensor) -> Tensor:
    """The candidates, as rows of box, score and class. Rows are chosen first, to keep the table of pairs small."""
    best = _best(scores.max(2), concat([boxes, scores], 2), CANDIDATES)
    rows, classes = best.shape[1], scores.shape[2]
    box, score = fields(best, 0, 4).reshape(BATCH, rows, 1, 4), fields(best, 4).reshape(BATCH, rows, classes, 1)
    blank = score * 0  # adding it spreads a value over every row and class
    pairs = concat([box + blank, score, blank + np.arange(classes).reshape(1, 1, -1, 1)], 3)
    pairs = pairs.reshape(BATCH, rows * classes, 6)
    return _best(fields(pairs, 4, 5), pairs, CANDIDATES)


def _unbeaten(candidates: Tensor, eligible: Tensor, limit: float, exponent: float | None) -> Tensor:
    """1 for each eligible candidate that no better survivor of its class overlaps by over `limit`, and else 0."""
    *own_box, _, own_class = columns = [fields(candidates, field, field + 1) for field in range(6)]
    count = candidates.shape[1]
    *other_box, _, other_class = (column.reshape(BATCH, 1, count) for column in columns)
    rank = np.arange(count, dtype=np.float32).reshape(1, count, 1)
    # Ops on every pair cost the most, so "is positive" stands for "true" until the matrix has been summed.
    ranks_below = (eligible * rank - rank.transpose(0, 2, 1)).maximum(0)
    overlap = overlap_by(_TENSORS, own_box, other_box, exponent) - (own_class - other_class).abs()
    beaten_by, kept = (overlap - limit).maximum(0) * ranks_below, eligible
    for _ in range(ROUNDS):
        kept = if_greater(beaten_by @ kept, 0, 0, eligible)
    return kept
