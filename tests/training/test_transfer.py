"""What a new run takes from weights that were made for another cfg."""

from pathlib import Path

import numpy as np

import dusknet
from dusknet.inference.model import Model, Settings

from runs import BODY, cfg_for, training
from support import write_model


def test_a_head_for_new_classes_and_anchors_finds_the_boxes_that_the_old_one_did(data):
    Path("old").mkdir()
    old_head = "[conv] filters=20 activation=linear [yolo] classes=5 num=2 anchors=30,30,8,8"
    _, weights = write_model("old", f"{BODY} {old_head}", width=64, height=48)
    new_head = "[conv] filters=14 activation=linear [yolo] classes=2 num=2 anchors=10,6,24,40"
    run = training(data, cfg_for(2, new_head), weights=weights)
    models = dusknet.load(weights), Model(run.architecture, run.network.arrays(), ["red", "blue"], Settings())
    x = np.random.default_rng(0).random((1, 3, 48, 64), np.float32)
    old, new = (model.forward(x)[0].reshape(2, -1, 48) for model in models)
    old = old[::-1]  # each new anchor is nearest to the other old one
    np.testing.assert_allclose(new[:, [0, 1, 4]], old[:, [0, 1, 4]], atol=1e-5)
    new_sizes = np.exp(new[:, 2:4]) * np.reshape([10, 6, 24, 40], (2, 2, 1))
    np.testing.assert_allclose(new_sizes, np.exp(old[:, 2:4]) * np.reshape([8, 8, 30, 30], (2, 2, 1)), rtol=1e-4)
    assert abs(new[:, 5:] - 0.5).mean() < 0.1
