"""Fitting a cfg to a dataset."""

import re
from pathlib import Path

import numpy as np
import pytest

from dusknet import DusknetError
from dusknet.data.adapt import adapt, template

from sample_data import data_file, write, write_picture
from support import SHARED, architecture, needs_shared, write_cfg

HEAD = re.compile(rb"^\[(yolo|Gaussian_yolo|region|detection)\]", re.MULTILINE)
BROKEN = ("cspx-p7-mish", "cspx-p7-mish_hp")
STOCK = [
    path for path in sorted(SHARED.glob("cfg/*.cfg")) if path.stem not in BROKEN and HEAD.search(path.read_bytes())
]
QUICK = (
    "yolov4-tiny",
    "enet-coco",
    "yolov3-tiny-prn",
    "yolov2-tiny",
    "yolo9000",
    "Gaussian_yolov3_BDD",
    "yolov1-tiny-yolo",
)


def adapted(cfg, **options):
    sizes = np.random.default_rng(0).uniform(0.02, 0.9, (40, 2))
    write_picture("set/a.jpg", "".join(f"{index % 3} 0.5 0.5 {w} {h}\n" for index, (w, h) in enumerate(sizes)))
    fitted = architecture(write("new.cfg", adapt(architecture(cfg), data_file(train="set", classes=3), **options)))
    fitted.build()
    return fitted


def masks(fitted):
    return [head.own_anchors for head in fitted.heads.values() if hasattr(head, "mask")]


@needs_shared
@pytest.mark.parametrize(
    "cfg",
    [pytest.param(path, id=path.stem, marks=[] if path.stem in QUICK else pytest.mark.slow) for path in STOCK],
)
def test_stock_detectors_leave_each_anchor_to_one_head(cfg):
    stock, fitted = architecture(cfg), adapted(cfg)
    assert (fitted.classes, fitted.setting(None, "steps")) == (3, (4800, 5400))
    assert fitted.setting(None, "batch") > 1
    assert masks(fitted) == [(0, 1, 2) if mask == (1, 2, 3) else mask for mask in masks(stock)]
    if masks(fitted):
        assert sorted(sum(masks(fitted), ())) == list(range(fitted.layers[max(fitted.heads)].num))
    if cfg.stem == "yolov2-tiny":
        assert max(fitted.layers[-1].anchors) < 13


@pytest.mark.parametrize(
    ("fine", "coarse", "num"),
    [("mask=1,2", "mask=2,3", 4), ("mask=4,5", "mask=0,1", 9), ("", "", 2)],
    ids=["overlapping", "reversed, with gaps", "without masks"],
)
def test_the_smallest_anchors_go_to_the_finest_grid(fine, coarse, num):
    head = f"[conv] filters=12 [yolo] classes=1 num={num}"
    fitted = adapted(write_cfg(".", f"{head} {fine} [conv] stride=2 {head} {coarse}", width=32, height=32))
    assert masks(fitted) == [(0, 1), (2, 3)]
    assert [(head.num, len(head.anchors)) for head in fitted.heads.values()] == [(4, 8)] * 2


def test_a_classifier_takes_the_classes_and_the_size():
    fitted = adapted(template(Path("classifier")), size=(32, 32), iterations=100)
    assert (fitted.classes, fitted.size(), fitted.setting(None, "steps")) == (3, (32, 32), (80, 90))


def test_a_misspelt_template():
    with pytest.raises(DusknetError, match="did you mean compact"):
        template(Path("compakt"))


def test_a_network_without_pictures_is_no_template():
    with pytest.raises(DusknetError, match="takes no pictures"):
        adapted(write_cfg(".", "[connected] output=4 [softmax]", width=0, net="inputs=4"))
