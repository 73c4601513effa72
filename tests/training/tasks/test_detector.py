"""A detector's batches and their boxes."""

from pathlib import Path

import numpy as np
import pytest
import torch

from dusknet.errors import DusknetWarning
from dusknet.vision.boxes import corners

from runs import COLOURS, YOLO, cfg_for, training


@pytest.mark.parametrize("net", ["", "mosaic=1", "letter_box=1 mosaic=1", "blur=1 flip=0", "contrastive=1"])
def test_boxes_stay_on_their_objects(data, net):
    task = training(data, cfg_for(500, f"{YOLO} resize=1.5 random=1", f"{net} exposure=1 resize_step=16")).task
    sizes = set()
    for iteration in range(1, 120, 7):
        for x, truth in task.batches(0, iteration):
            sizes.add(x.shape[2:])
            for pixels, rows in zip(x.permute(0, 2, 3, 1).numpy().astype(int), truth.numpy(), strict=True):
                coloured = np.stack([np.abs(pixels - colour).max(2) < 40 for colour in COLOURS])
                boxes = corners(rows[:, :4]) * (pixels.shape[1::-1] * 2)
                covered = np.zeros_like(coloured)
                for (left, top, right, bottom), class_id in zip(
                    boxes.round().astype(int), rows[:, 4].astype(int), strict=True
                ):
                    assert coloured[class_id, top + 2 : max(0, bottom - 2), left + 2 : max(0, right - 2)].all()
                    covered[class_id, max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = True
                assert not (coloured & ~covered)[:, 2:-2, 2:-2].sum() > 25  # but for slivers too thin to learn
    assert len(sizes) > 2


@pytest.mark.parametrize(
    ("allowed", "same_boxes", "same_pixels"),
    [("", True, True), ("contrastive_color=1", True, False), ("contrastive_jit_flip=1", False, False)],
)
def test_a_contrastive_pair_differs_only_as_allowed(data, allowed, same_boxes, same_pixels):
    x, truth = map(
        torch.cat, zip(*training(data, cfg_for(9, net=f"contrastive=1 {allowed}")).task.batches(0, 1), strict=True)
    )
    assert (torch.equal(truth[::2], truth[1::2]), torch.equal(x[::2], x[1::2])) == (same_boxes, same_pixels)
    assert torch.equal(truth[::2, :, 5], truth[1::2, :, 5])


def most_boxes(task):
    return max(int((batch.truth[..., 2] > 0).sum(1).max()) for i in range(1, 9) for batch in task.batches(0, i))


def test_without_max_a_crowded_picture_keeps_all_its_boxes(data):
    grid = [f"0 {0.1 + x / 25} {0.1 + y / 25} 0.04 0.04" for x, y in np.ndindex(20, 20)]
    Path("labels/train/20_red.txt").write_text("\n".join(grid))
    assert most_boxes(training(data, cfg_for(9, YOLO.replace("jitter=0.1", "jitter=0"))).task) == 400


def test_max_limits_a_mosaics_boxes_and_says_so_once(data):
    task = training(data, cfg_for(9, f"{YOLO} max=2", "mosaic=1")).task
    with pytest.warns(DusknetWarning, match=r"net\.cfg:\d+: max=2 drops boxes") as caught:
        assert most_boxes(task) == 2
    assert len(caught) == 1


def test_random_takes_only_sizes_that_the_network_runs_at(data):
    head = f"[maxpool] size=2 stride=2 [upsample] stride=2 [route] layers=-1,-3 {YOLO} random=1"
    task = training(data, cfg_for(500, head, "resize_step=8")).task
    sizes = {task.size_at(0, iteration) for iteration in range(1, 400, 10)}
    assert len(sizes) > 2
    assert all(side % 16 == 0 for size in sizes for side in size)
