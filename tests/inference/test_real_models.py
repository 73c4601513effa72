"""Other people's models, against the C program's answers."""

import json
import re

import numpy as np
import pytest

import dusknet
from dusknet.engines.native.schedule.plan import NumpyStep
from dusknet.graph.passes import flops_by_layer
from dusknet.inference.model import Model, Settings, seeded_model
from dusknet.layers.architecture import Architecture
from dusknet.nn import Network
from dusknet.vision.boxes import overlap

from support import SHARED, architecture, assert_close, needs_shared, noise, real_model

pytestmark = needs_shared
COCO = SHARED / "data" / "coco80"
BROKEN = {"cspx-p7-mish": ":2583: .*mask names anchor 19"}
FAULTY = {
    "cspx-p7-mish_hp": ":2351: anchors.*a space is read as a comma",
    "efficientnet-lite3": ":34: decay is ignored",
    "efficientnet_b0": ":26: decay is ignored",
    "yolov3-openimages": ":6: batch is ignored",
}
STOCK = sorted(path.stem for path in SHARED.glob("cfg/*.cfg") if path.stem not in BROKEN)
QUICK = {"alexnet", "enet-coco", "gru", "resnet50", "yolov2-tiny", "yolov3-tiny-prn", "yolov7-tiny"}


@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yolo-fastest-1.1-xl", "yoloface-500k-v2"])
def test_boxes_are_the_c_programs(name, device):
    expected = json.loads((COCO / "expected" / f"{name}.json").read_text())["boxes"]
    matched = wanted = found = 0
    model = real_model(name, device=device)
    for frame in model.stream(COCO / "images" / file for file in expected):
        detections = frame.detections
        got = np.column_stack([detections.class_id, detections.confidence, detections.relative])
        rows = np.reshape(expected[frame.source.name], (-1, 1, 6))
        matched += (np.abs(rows - got).max(2) <= 2e-3).any(1).sum()
        wanted, found = wanted + len(rows), found + len(got)
    print(f"{name}: {matched} of {wanted} boxes, and {found - matched} others")
    assert matched >= 0.99 * max(wanted, found) > 0


def test_a_grey_relu6_model_finds_a_person():
    """It was trained on office cameras, and sees few of COCO's people."""
    found = real_model("himax-person-gray").detect(COCO / "images" / "000000520707.jpg", threshold=0.8)
    labels = np.loadtxt(COCO / "labels" / "000000520707.txt", np.float32)
    assert overlap(found.relative, labels[labels[:, 0] == 0, 1:]).max() > 0.5


@pytest.mark.parametrize("weights", sorted(SHARED.glob("models/*.weights")), ids=lambda path: path.stem)
def test_load_then_save_gives_the_same_bytes(weights, tmp_path):
    Network.load(weights.with_suffix(".cfg"), weights).save(tmp_path / "saved.weights")
    assert (tmp_path / "saved.weights").read_bytes() == weights.read_bytes()


def test_every_stock_cfg_is_understood_and_only_faulty_lines_warn(recwarn):
    assert len(STOCK) == 94
    for name in STOCK:
        recwarn.clear()
        assert flops_by_layer(Architecture(SHARED / "cfg" / f"{name}.cfg").build().outputs).total() > 0
        assert re.search(FAULTY[name], str(recwarn[0].message)) if name in FAULTY else not recwarn.list


@pytest.mark.parametrize("name", BROKEN)
def test_broken_stock_cfgs_are_named_with_their_line(name):
    with pytest.raises(dusknet.DusknetError, match=BROKEN[name]):
        architecture(SHARED / "cfg" / f"{name}.cfg").build()


@pytest.mark.parametrize("name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in STOCK])
def test_stock_cfgs_run_on_seeded_weights(name):
    model = seeded_model(SHARED / "cfg" / f"{name}.cfg", Settings())
    x = noise(1, model.channels, *model.size[::-1])
    outputs = model.forward(x, steps=1)
    steps = model.runner.compiled(model.architecture.choose(None))[0].program.plan.steps
    assert not any(isinstance(step, NumpyStep) for step in steps) or name.startswith(("yolov1", "yolo9000", "t1"))
    twin = Model(model.architecture, model.parameters, model.names, Settings(engine="torch"))
    for got, expected in zip(outputs, twin.forward(x, steps=1), strict=True):
        assert got.shape == expected.shape
        if "xnor" not in name:  # there, rounding flips signs
            assert_close(got, expected)
