"""Which training keys are obeyed, warned of or refused."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.errors import DusknetWarning
from dusknet.training.support import mixing_methods

from runs import BODY, YOLO, cfg_for, files_of, training
from support import architecture, write_cfg


@pytest.mark.parametrize(
    ("net", "message"),
    [
        ("learning_rate=0,001", r"net\.cfg:5: .*decimals with a point"),
        ("adversarial_lr=1", "not supported"),
        ("momentum=-1", "at least 0"),
        ("adam=1 b1=1", "at most 0.9"),
        ("mixup=5", "at most 4"),
        ("policy=exp gamma=1e30 max_batches=99", "without bound"),
        ("subdivisions=99", "from 1 to batch"),
    ],
)
def test_recipes_are_checked_first(data, net, message):
    with pytest.raises(DusknetError, match=message):
        training(data, cfg_for(2, net=net))
    assert not Path("backup").exists()


@pytest.mark.parametrize(
    ("net", "methods"),
    [
        ("mixup=1", ["mixup"]),
        ("mixup=2", ["cutmix"]),
        ("mixup=3", ["mosaic"]),
        ("mixup=4", ["cutmix", "mosaic"]),
        ("mixup=1 cutmix=1", ["cutmix"]),
        ("mixup=4 mosaic=1", ["mosaic"]),
    ],
)
def test_mixup_numbers_are_darknets(tmp_path, net, methods):
    assert mixing_methods(architecture(write_cfg(tmp_path, "[conv]", net=net))) == methods


@pytest.mark.parametrize(
    ("given", "meant", "warning"),
    [
        (("mixup=3", ""), ("mosaic=1", ""), None),
        (("cutmix=1 mixup=1", ""), ("", ""), "CutMix is for classifiers"),
        (("mixup=4", ""), ("mosaic=1", ""), "CutMix is for classifiers"),
        (("", "iou_loss=eiou"), ("", "iou_loss=iou"), "so iou is used"),
        (("", "iou_thresh=0.2 iou_thresh_kind=x"), ("", "iou_thresh=0.2"), "so iou is used"),
        (("attention=1 unsupervised=1 step=0 sgdr_mult=0 steps=80%,90% b1=2", ""), ("", ""), None),
    ],
)
def test_a_detectors_keys_mean_what_they_mean_to_darknet(data, recwarn, given, meant, warning):
    for folder, (net, head) in (("given", given), ("meant", meant)):
        list(training(data, cfg_for(4, f"{YOLO} {head}", net), backup=Path(folder), validate=False))
    assert files_of("given") == files_of("meant")
    said = [str(entry.message) for entry in recwarn if entry.category is DusknetWarning]
    assert [warning in message for message in said] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{BODY} [conv] filters=2 [softmax]", "it gives a map"),
        (f"{BODY} [avgpool] [conv] filters=2", "nothing to train for"),
        (f"{BODY} {YOLO} counters_per_class=1,2,3", "a count for each of 2 classes"),
        (f"{BODY} {YOLO} [contrastive] yolo_layer=-2", "needs yolo_layer"),
        (f"time_steps=2 {BODY} {YOLO}", "video sequences"),
        (f"policy=step step=0 {BODY} {YOLO}", "step must be 1 or more"),
    ],
)
def test_a_network_that_cannot_train_is_refused(data, body, message):
    with pytest.raises(DusknetError, match=message):
        training(data, write_cfg(".", body, 64, 48, net="max_batches=2"))
