"""blobFromImage against OpenCV's."""

import cv2
import numpy as np
import pytest

from dusknet.compat import dnn

from support import photo


@pytest.mark.parametrize("seed", range(12))
def test_blobs_are_opencvs(seed):
    random = np.random.default_rng(seed)
    size, image = tuple(random.integers(8, 90, 2).tolist()), photo(*random.integers(2, 200, 2), seed)
    image = [image, image[..., 0], image.astype(np.float32), image][seed % 4]
    options = {"mean": (10, 20, 30) if seed % 3 == 0 else 0, "swapRB": seed % 2 == 1, "crop": seed > 7}
    got, expected = (module.blobFromImages([image, image[::-1]], 1 / 255, size, **options) for module in (dnn, cv2.dnn))
    assert got.shape == expected.shape
    # Where OpenCV has vector code, it rounds a few pixels the other way than where it has none.
    assert np.abs(got - expected).max() < 1.01 / 255
    assert (np.abs(got - expected) > 1e-4).mean() < 0.02
