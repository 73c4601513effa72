import pickle
import weakref

import numpy as np
import pytest
from PIL import Image
from videos import encoded, send, serving

import dusknet

from support import photo, write_detector


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("model")), names=["<b>cat", "dog"])


def test_detections_find_their_picture_again(model, tmp_path):
    Image.fromarray(photo()).save(path := tmp_path / "a.png")
    expected = model.detect(photo()).draw(photo())
    with serving(lambda request: send(request, path.read_bytes())) as address:
        pictures = [path, str(path), path.read_bytes(), photo(), Image.fromarray(photo()), f"{address}/a.png"]
        assert [found.draw() for found in model.detect(pictures)] == [expected] * 6
    assert model.detect(photo()[..., ::-1], bgr=True)[:].draw() == expected
    assert pickle.loads(pickle.dumps(model.detect(path))).draw() == expected
    assert [frame.detections.draw() for frame in model.stream([path, photo()])] == [expected] * 2
    assert model.detect([]) == []


def test_a_picture_that_was_filled_again_is_never_drawn(model, tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(encoded(buffer := photo()))
    results = model.detect([buffer, path])
    assert all("<img" in found._repr_html_() for found in results)
    buffer[...] = photo(seed=1)
    path.write_bytes(encoded(buffer))
    for found in results:
        with pytest.raises(dusknet.DusknetError, match="has changed or is gone"):
            found.crops()
        page = found._repr_html_()
        assert "<img" not in page and "<b>" not in page and "&lt;b&gt;cat" in page


def test_results_do_not_keep_their_pictures_in_memory(model):
    held, results = [], []
    for seed in range(10):
        held.append(weakref.ref(picture := photo(seed=seed)))
        results.append(model.detect(picture))
    assert sum(each() is not None for each in held) == 4
    assert photo(seed=9).tobytes() not in pickle.dumps(results[9])
    assert np.array_equal(results[9].draw(), results[9].draw(photo(seed=9)))
