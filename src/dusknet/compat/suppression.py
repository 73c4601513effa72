"""NMS as darknet.py and cv2.dnn record it: in place, in a table of scores."""

import numpy as np

from dusknet.engines.native.nms import suppress
from dusknet.graph.ops import Array


def zero_suppressed(boxes: Array, scores: Array, limit: float) -> None:
    """In a table of each box's score for each class, sets the suppressed ones to 0."""
    row, class_id = np.nonzero(scores)
    lost = np.delete(np.arange(len(row)), suppress(boxes[row], scores[row, class_id], class_id, limit))
    scores[row[lost], class_id[lost]] = 0
