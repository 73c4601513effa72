"""Non-maximum suppression, on the calling thread. Boxes are rows of centre x, centre y, width and height."""

import numpy as np

from dusknet.engines.native.kernels.image.nms import MARGIN, Suppression
from dusknet.engines.native.runtime.program import run_now
from dusknet.graph.ops import Array


def suppress(boxes: Array, scores: Array, classes: Array, limit: float, exponent: float | None = None) -> Array:
    """The indices, best first, of the boxes that no better survivor of their class overlaps by over `limit`."""
    order, count = np.lexsort((-scores, classes)), len(boxes)
    table = np.zeros((6, count + MARGIN), np.float32)
    table[:4, :count], table[4, :count] = boxes[order].T, classes[order]
    run_now(Suppression(exponent), (0, count, 0, 0), np.array(limit, np.float32), table)
    survivors: Array = order[table[5, :count] == 0]
    return survivors[np.argsort(-scores[survivors], kind="stable")]
