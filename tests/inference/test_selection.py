import json

import numpy as np
import pytest

import dusknet
from dusknet.inference.selection import class_ids, read_thresholds
from dusknet.vision.boxes import overlap

from support import photo, write_detector


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dusknet.load(*write_detector(tmp_path_factory.mktemp("model")), names=["cat", "dog"])


@pytest.mark.parametrize("tile", [False, True])
def test_each_class_has_its_own_threshold_or_the_default(model, tile):
    plain = model.detect(photo(), tile=tile)
    middle = float(np.median(plain[plain.labels == "dog"].confidence))
    expected = plain[(plain.labels == "cat") | (plain.confidence > middle)]
    assert 0 < len(expected) < len(plain)
    assert model.detect(photo(), {"dog": middle}, tile=tile).to_json() == expected.to_json()


def test_classes_choose_rows_everywhere(model):
    plain = model.detect(photo())
    expected = plain[plain.labels == "dog"].to_json()
    assert model.detect(photo(), classes="dog").to_json() == expected != []
    assert model.detect_batch([photo()], classes=[1])[0].to_json() == expected
    assert next(model.stream(photo(), classes=["dog"])).detections.to_json() == expected


def test_agnostic_nms_is_greedy_over_all_classes(model):
    every, kept = model.detect(photo(), nms=0), []
    for row, overlaps in enumerate(overlap(every.relative, every.relative)):
        kept += [row] * bool((overlaps[kept] <= 0.45).all())
    assert model.detect(photo(), agnostic_nms=True).to_json() == every[kept].to_json()
    assert len(kept) < len(model.detect(photo()))


def test_classes_are_names_or_ids():
    names = ["2", "a, b", "hot dog", "a"]
    assert [class_ids(each, names) for each in ("a, b", " a,hot dog,", "2", 2, "1")] == [[1], [2, 3], [0], [2], [1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": "dogs"}, "no class dogs; did you mean dog"),
        ({"classes": []}, "no class is chosen"),
        ({"classes": [2]}, "no class 2; it has cat, dog"),
        ({"threshold": {"cow": 0.5}}, "a threshold for cow"),
        ({"threshold": {"cat": 50}}, "the threshold of cat is 50"),
    ],
)
def test_bad_choices_are_named(model, options, message):
    with pytest.raises(dusknet.DusknetError, match=message):
        model.detect(photo(), **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_thresholds_come_from_scores_or_a_plain_mapping(tmp_path, encoding):
    path = tmp_path / "t.json"
    for stored in ({"猫": 0.4}, {"map50": 0.7, "classes": [], "thresholds": {"猫": 0.4}}):
        path.write_text(json.dumps(stored, ensure_ascii=False, indent=1), encoding, newline="\r\n")
        assert read_thresholds(path) == {"猫": 0.4}
    for text in ("[]", '{"map50": 0.7, "classes": []}', '{"cat": null}', '{"cat": "high"}', "{"):
        path.write_text(text, encoding)
        with pytest.raises(dusknet.DusknetError, match=r"t\.json"):
            read_thresholds(path)
