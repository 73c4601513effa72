import numpy as np

import dusknet

from support import noise, write_model


def test_softmax_spatial_and_coordconv(tmp_path):
    model, x = (
        dusknet.load(*write_model(tmp_path, "[softmax] spatial=1 [conv] filters=4 coordconv=1")),
        noise(1, 3, 7, 9),
    )
    shares, coordinates = model.forward(x, [0, 1])
    assert np.allclose(shares, np.exp(x) / np.exp(x).sum(1, keepdims=True))
    assert np.allclose(coordinates[0, :3, 0, 3], [-1 / 3, -1, np.hypot(1 / 3, 1)])
