"""A classifier's batches and their labels."""

from pathlib import Path

import pytest
import torch
from PIL import Image

from runs import BODY, CLASSIFIER, cfg_for, training
from support import write_cfg


@pytest.mark.parametrize("way", ["mixup", "cutmix", "mosaic"])
def test_mixed_pictures_have_the_labels_of_their_pixels(data, way):
    for path in Path("images").rglob("*.png"):
        Image.new("RGB", (64, 48), (200, 0, 0) if "red" in path.name else (0, 0, 200)).save(path)
    task = training(data, cfg_for(9, CLASSIFIER, f"{way}=1 exposure=1 angle=20 aspect=1.3")).task
    x, truth = map(torch.cat, zip(*(batch for i in range(1, 9) for batch in task.batches(0, i)), strict=True))
    assert torch.allclose(x[:, ::2].float().mean((2, 3)) / 200, truth, atol=0.01)
    assert ((truth > 0.05) & (truth < 0.95)).any()


def test_a_crop_layers_shift_offsets_each_channel(data):
    for path in Path("images").rglob("*.png"):
        Image.new("RGB", (64, 48), (128, 128, 128)).save(path)
    body = f"[crop] crop_width=64 crop_height=48 noadjust=1 shift=0.2 {BODY} {CLASSIFIER}"
    task = training(data, write_cfg(".", body, 64, 48, net="batch=32 max_batches=1")).task
    x = task.batches(0, 1)[0].x.float() - 128
    assert torch.equal(x.amin((2, 3)), x.amax((2, 3)))
    assert 20 < x.abs().max() <= 26
