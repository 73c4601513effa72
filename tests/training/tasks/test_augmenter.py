"""The kernel that draws training pictures, and the batches that are made with it."""

import colorsys
import random

import numpy as np
import pytest
import torch
from PIL import Image

from dusknet.engines.native.warp import Source, warp
from dusknet.training.distributed.process_group import ProcessGroup
from dusknet.training.tasks import augmenter

from runs import CLASSIFIER, YOLO, cfg_for, training
from support import photo


def warped(source, size, matrix, colouring=(0, 1, 1), place=None):
    canvas = np.full((1, *size[::-1], source.pixels.shape[2]), 7, np.uint8)
    warp([source], np.array([place or (0, 0, *size)]), matrix[None], np.array([colouring]), canvas)
    return canvas[0]


@pytest.mark.parametrize("seed", range(8))
def test_warp_is_pillows_affine_transform(seed):
    rng, values = random.Random(seed), np.random.default_rng(seed)
    size, canvas = ((rng.choice([1, 2, 9, 40]), rng.choice([1, 7, 30])) for _ in range(2))
    pixels = np.dstack([photo(*size), photo(*size, seed=1)])[..., : [3, 1, 4, 3][seed % 4]]
    matrix, source = values.normal([[0.5, 0, 0.3], [0, 0.5, 0.3]], 0.4), Source(pixels)
    expected = [
        Image.fromarray(plane.astype(np.float32)).transform(
            canvas, Image.Transform.AFFINE, matrix.ravel().tolist(), Image.Resampling.BILINEAR, fillcolor=outside
        )
        for plane, outside in zip(pixels.transpose(2, 0, 1), source.fill, strict=True)
    ]
    assert np.abs(warped(source, canvas, matrix) - np.dstack(expected)).max() < 0.51


@pytest.mark.parametrize("width", range(35))
def test_warp_draws_only_in_its_place(width):
    pixels, expected = photo(40, 6), np.full((6, 40, 3), 7)
    expected[1:5, 3 : 3 + width] = pixels[1:5, 3 : 3 + width]
    assert (warped(Source(pixels), (40, 6), np.eye(2, 3), place=(3, 1, 3 + width, 5)) == expected).all()


@pytest.mark.parametrize("colouring", [(0.1, 1.5, 0.7), (-0.4, 0.6, 1.5), (1, 0, 1)])
def test_warp_recolours_as_colorsys_does(colouring):
    pixels = np.vstack([photo(8, 9), np.uint8([[0, 255]] * 4).reshape(1, 8, 1).repeat(3, 2)])

    def recoloured(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*pixel.tolist())
        changed = min(1, saturation * colouring[1]), min(255, value * colouring[2])
        return np.array(colorsys.hsv_to_rgb((hue + colouring[0]) % 1, *changed), float)

    got = warped(Source(pixels), (8, 10), np.eye(2, 3), colouring)
    assert np.abs(got - np.apply_along_axis(recoloured, 2, pixels)).max() < 0.51


def joined(batches):
    return [torch.cat(part) for part in zip(*batches, strict=True)]


@pytest.mark.parametrize("head", [YOLO, CLASSIFIER], ids=["detector", "classifier"])
@pytest.mark.parametrize("net", ["mosaic=1 hue=0.1", "mixup=1 blur=3 gaussian_noise=5"])
def test_a_batch_is_the_same_on_any_threads_and_ranks_and_without_a_cache(data, monkeypatch, head, net):
    cfg = cfg_for(9, head, net)
    task, threaded = (training(data, cfg, threads=threads).task for threads in (1, 3))
    monkeypatch.setattr(augmenter, "_CACHE_BYTES", 0)
    forgetful = training(data, cfg).task
    for iteration in range(1, 9):
        shares = [batch for rank in range(3) for batch in threaded.batches(0, iteration, ProcessGroup(rank, 3))]
        for batches in (shares, forgetful.batches(0, iteration)):
            assert all(map(torch.equal, joined(batches), joined(task.batches(0, iteration))))
