"""DetectionModel against OpenCV 4's."""

import subprocess
import sys

import cv2
import numpy as np
import pytest

from dusknet.compat import dnn

from support import SHARED, needs_shared, write_detector

needs_opencv4 = pytest.mark.skipif(not cv2.__version__.startswith("4."), reason="needs OpenCV 4 to compare with")


@needs_opencv4
@needs_shared
@pytest.mark.parametrize(("size", "nms"), [((320, 320), 0.4), ((416, 256), 0)])
def test_detection_model_is_opencvs_on_photographs(size, nms):
    stem = SHARED / "models" / "yolo-fastest-1.1"
    models = [module.DetectionModel(module.readNet(f"{stem}.cfg", f"{stem}.weights")) for module in (dnn, cv2.dnn)]
    same = total = 0
    for path in sorted((SHARED / "data/coco80/images").iterdir())[:20]:
        results = []
        for model in models:
            model.setInputParams(size=size, scale=1 / 255, swapRB=True)
            results.append(np.column_stack(model.detect(cv2.imread(str(path)), 0.3, nms)).reshape(-1, 6))
        total += max(map(len, results))
        same += sum((abs(ours - theirs) <= [0, 1e-4, 1, 1, 1, 1]).all() for ours, theirs in zip(*results, strict=False))
    assert same >= 0.99 * total > 50


def test_opencv_is_not_needed(tmp_path):
    script = """
import sys, numpy
sys.modules["cv2"] = None
from dusknet.compat import dnn
model = dnn.DetectionModel(*sys.argv[1:])
model.setInputParams(scale=1 / 255)
print(model.detect(numpy.full((50, 70, 3), 99, "uint8"), 0.25, 0.4)[2].tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", script, *write_detector(tmp_path)]).startswith(b"[[")
