"""Anchors by k-means, and the boxes that heads own."""

import numpy as np
import pytest
from PIL import Image

from dusknet import DusknetError
from dusknet.data.anchors import find_anchors, is_owned
from dusknet.data.datasets import DetectorSample

from support import architecture, write_cfg


def test_anchors_find_the_clusters(tmp_path):
    random, sizes = np.random.default_rng(0), np.array([[10, 20], [60, 30], [90, 150]])
    boxes = np.repeat(sizes, 100, 0) * random.uniform(0.98, 1.02, (300, 2)) / 200
    Image.new("L", (100, 50)).save(tmp_path / "wide.png")
    samples = [DetectorSample(tmp_path / "wide.png", np.pad(boxes, ((0, 0), (3, 0))))]
    assert find_anchors(samples, 3, (200, 200)).text() == "10,20, 60,30, 90,150"
    assert find_anchors(samples, 3, (200, 200), letterbox=True).text() == "10,10, 60,15, 90,75"
    with pytest.raises(DusknetError, match="there are 300"):
        find_anchors(samples, 301, (200, 200))
    with pytest.raises(DusknetError, match="size 0x0"):
        find_anchors(samples, 3, (0, 0))


@pytest.mark.parametrize(("extra", "owned"), [("", [False, False, True]), ("iou_thresh=0.1", [False, True, True])])
def test_a_box_is_owned_by_its_best_anchor_or_a_near_one(extra, owned):
    cfg = write_cfg(".", f"[conv] filters=6 [yolo] classes=1 num=2 mask=1 anchors=4,4,20,20 {extra}")
    # 8x8 has an IoU of 0.25 with the first anchor, and 0.16 with the second.
    assert is_owned(np.array([[3.0, 3], [8, 8], [30, 30]]), architecture(cfg)).tolist() == owned


def test_a_region_head_owns_every_box():
    cfg = write_cfg(".", "[conv] filters=6 [region] classes=1 anchors=1,1")
    assert is_owned(np.array([[3.0, 3], [300, 9]]), architecture(cfg)).all()
