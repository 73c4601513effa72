import pytest

import dusknet
from dusknet import DusknetError

from support import write_detector


def test_cfg_and_names_are_found_beside_the_weights(tmp_path):
    _, weights = write_detector(tmp_path)
    assert dusknet.load(weights=weights).names == ["0", "1"]
    (tmp_path / "net.names").write_text("cat\ndog\n")
    for ending in ("_best", "_last", "_final", "_1000"):
        weights = weights.rename(tmp_path / f"net{ending}.weights")
        assert dusknet.load(weights).names == ["cat", "dog"]
    for missing in ("nett.weights", "x" * 300 + ".weights"):
        with pytest.raises(DusknetError, match=r"\.weights: cannot read it"):
            dusknet.load(tmp_path / missing)
    with pytest.raises(DusknetError, match="--cfg"):
        dusknet.load(weights.rename(tmp_path / "other.weights"))
