import numpy as np
import pytest

from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.nms import suppress
from dusknet.engines.native.runtime import program
from dusknet.vision.boxes import overlap

from support import noise


@pytest.mark.parametrize("lanes", [4, 8, 16])
@pytest.mark.parametrize("exponent", [None, 0.6, 1])
@pytest.mark.parametrize("classes", [1, 7, 200])
def test_nms_on_crowds_is_the_plain_greedy_one(exponent, classes, lanes, monkeypatch):
    monkeypatch.setattr(program, "host", lambda: host()._replace(lanes=lanes))
    boxes, scores = noise(700, 4) * np.float32([1, 1, 0.4, 0.4]), noise(700, seed=1)
    boxes[:9], boxes[9:20, 2:] = boxes[0], 0
    class_id, measure, kept = (noise(700, seed=2) * classes).astype(int), overlap(boxes, boxes, exponent), []
    for index in np.argsort(-scores):
        if not any(measure[better, index] > 0.3 and class_id[better] == class_id[index] for better in kept):
            kept.append(index)
    assert suppress(boxes, scores, class_id, 0.3, exponent).tolist() == kept
