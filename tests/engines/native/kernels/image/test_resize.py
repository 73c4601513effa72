"""The resize kernel, against NumPy's interpolation."""

import random

import numpy as np
import pytest

from dusknet.engines.native import resize
from dusknet.engines.native.engine import NativeEngine
from dusknet.vision.fit import FILL, Fit

import emulation
from support import assert_close, photo


@pytest.mark.parametrize("seed", range(6))
def test_resize(target, seed, tmp_path):
    rng = random.Random(seed)
    size, canvas = ((rng.choice([1, 2, 7, 33]), rng.choice([1, 3, 20, 41])) for _ in range(2))
    pixels = np.dstack([photo(*size), photo(*size, seed=1)])[..., : [1, 3, 3, 4, 6, 2][seed]].copy()
    fit = rng.choice([Fit.stretch, Fit.letterbox, Fit.cover])(size, canvas)
    expected = pixels.transpose(2, 0, 1) / 255
    for axis in (0, 1):
        at, const = fit.samples(axis), np.arange(size[axis])
        expected = np.apply_along_axis(lambda v: np.interp(at, const, v, left=FILL), 2 - axis, expected)  # noqa: B023
    if target is emulation.NEON:
        kernel, arguments = resize.prepare(pixels, fit)
        (got,) = emulation.emulate(resize.plan_for(kernel), arguments, [expected.shape], tmp_path)
    else:
        (got,) = NativeEngine({}, 2, target=target).resize(pixels, fit)
    assert_close(got, expected)
