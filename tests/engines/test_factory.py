"""Settings that no engine can take."""

import pytest

import dusknet

from support import write_detector


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"engine": "onnx"}, "engine is onnx; use native or torch"),
        ({"precision": "half"}, "precision is half; use exact or fast"),
        ({"engine": "native", "device": "cuda"}, "for cuda, choose the torch engine"),
        ({"threads": 0}, "from 1 to 1024"),
        ({"threads": 10**9}, "from 1 to 1024"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, settings, message):
    with pytest.raises(dusknet.DusknetError, match=message):
        dusknet.load(*write_detector(tmp_path), **settings)
