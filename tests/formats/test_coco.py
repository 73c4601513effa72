"""COCO's JSON."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.formats.annotations import Box
from dusknet.formats.coco import parse_coco


def parsed(**changes):
    stored = {
        "images": [{"id": 7, "file_name": "a.jpg"}],
        "categories": [{"id": 10, "name": "cat"}, {"id": "5", "name": "dog"}, {"id": 0, "name": "__background__"}],
        "annotations": [
            {"image_id": "7", "category_id": 5, "bbox": ["20", 15, 40, 30], "area": None},
            {"image_id": 7, "category_id": 10, "bbox": [0, 0, 9, 9], "iscrowd": 1, "area": 50},
            {"image_id": 7, "category_id": 10, "bbox": [], "segmentation": [[1, 2, 3, 4, 2, 9], [5, 1, 6, 1, 6, 2]]},
            {"image_id": 8, "category_id": 10, "bbox": [0, 0, 9, 9]},
        ],
    }
    return parse_coco(stored | changes, Path("a.json"))


def test_sparse_categories_crowds_and_polygons():
    names, (annotation,) = parsed()
    assert names == ["dog", "cat"]
    assert annotation.boxes == [Box("dog", 20, 15, 60, 45), Box("cat", 0, 0, 9, 9, "crowd", 50), Box("cat", 1, 1, 6, 9)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"file_name": "a.jpg"}]}, "'id' is missing"),
        ({"images": [{"id": 1, "file_name": name} for name in "ab"]}, "the same id"),
        ({"categories": [{"id": 1, "name": "bird"}]}, "category_id 5, which no category has"),
        ({"annotations": [{"image_id": 7, "category_id": 5, "bbox": [1]}]}, "four numbers"),
        ({"annotations": [{"image_id": [7], "category_id": 5, "bbox": [1, 2, 3, 4]}]}, "not COCO's JSON"),
        ({"annotations": None}, "not COCO's JSON"),
    ],
)
def test_wrong_annotations_are_named(changes, message):
    with pytest.raises(DusknetError, match=rf"a\.json: .*{message}"):
        parsed(**changes)
