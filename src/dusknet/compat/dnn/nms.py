"""cv2.dnn.NMSBoxes and NMSBoxesBatched."""

from typing import Any

import numpy as np

from dusknet.engines.native.nms import suppress
from dusknet.errors import DusknetError


def NMSBoxesBatched(
    bboxes: Any,
    scores: Any,
    class_ids: Any,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1,
    top_k: int = 0,
) -> Any:
    """The indices of the boxes (left, top, width, height) that survive in their class, best first; () if none do."""
    if eta != 1:
        raise DusknetError("NMSBoxes with eta is not supported; leave it out")
    boxes, scores = np.asarray(bboxes, float).reshape(-1, 4), np.asarray(scores, np.float32).ravel()
    order = np.argsort(-scores, kind="stable")
    chosen = order[scores[order] > np.float32(score_threshold)][: top_k or None]
    centred = np.hstack([boxes[chosen, :2] + boxes[chosen, 2:] / 2, boxes[chosen, 2:]])
    centred[:, :2] -= centred[:1, :2]  # far from the origin, as on a map, float32 would be too coarse
    centred[centred[:, 2:].prod(1) <= 0] = (-1e6, -1e6, 1, 1)  # to OpenCV, all empty boxes are the same one
    kept = chosen[suppress(centred, scores[chosen], np.ravel(class_ids)[chosen], nms_threshold)]
    return kept.astype(np.int32) if len(kept) else ()


def NMSBoxes(
    bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, eta: float = 1, top_k: int = 0
) -> Any:
    return NMSBoxesBatched(bboxes, scores, np.zeros(len(scores), int), score_threshold, nms_threshold, eta, top_k)
