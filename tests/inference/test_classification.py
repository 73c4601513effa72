import numpy as np
import pytest

import dusknet
from dusknet import DusknetError

from support import Case, assert_close, photo, write_model


def test_classify_takes_the_centre(tmp_path):
    model = dusknet.load(
        *write_model(tmp_path, "[connected] output=6 [softmax] [cost]", width=8, height=8), list("abcdef")
    )
    wide = photo(20, 8)
    probabilities = model.forward(wide[None, :, 6:14].transpose(0, 3, 1, 2) / np.float32(255))[0].ravel()
    names, shares = zip(*model.classify(wide, top=3), strict=True)
    assert names == tuple("abcdef"[index] for index in np.argsort(-probabilities)[:3])
    assert_close(shares, np.sort(probabilities)[:2:-1])
    with pytest.raises(DusknetError, match="use classify"):
        model.detect(wide)


def test_classify_multiplies_down_a_tree():
    case = Case("layers/softmax_tree")
    model, pixels = dusknet.load(case.cfg, case.weights), photo(5, 3)
    given = model.forward(pixels[None].transpose(0, 3, 1, 2) / np.float32(255))[0].ravel()
    assert dict(model.classify(pixels, top=10))["8"] == pytest.approx(given[0] * given[3] * given[8], rel=1e-4)
