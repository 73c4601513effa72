"""NMSBoxes against OpenCV's."""

import cv2

from dusknet.compat import dnn

from support import noise


def test_nms_boxes_is_opencvs():
    boxes, scores = (noise(300, 4) * 100).astype(int).tolist(), noise(300, seed=1).tolist()
    for options in ({}, {"top_k": 20}):
        assert (
            dnn.NMSBoxes(boxes, scores, 0.3, 0.4, **options).tolist()
            == cv2.dnn.NMSBoxes(boxes, scores, 0.3, 0.4, **options).tolist()
        )
    far = (noise(300, 4) * 4 + (5e6, 4e6, 0, 0)).tolist()
    assert dnn.NMSBoxes(far, scores, 0.3, 0.4).tolist() == cv2.dnn.NMSBoxes(far, scores, 0.3, 0.4).tolist()
    ties = [[0, 0, 20, 1], [0, 0, 9, 1], [0, 0, 10, 1]]
    assert dnn.NMSBoxes(ties, [0.9, 0.8, 0.7], 0.3, 0.45).tolist() == [0, 1]
    assert dnn.NMSBoxes([], [], 0.3, 0.4) == dnn.NMSBoxes(boxes, scores, 1, 0.4) == ()
