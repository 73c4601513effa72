"""COCO's JSON, and its AP against pycocotools."""

import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dusknet import DusknetError
from dusknet.data.discovery import open_dataset
from dusknet.evaluation import coco

from sample_data import write, write_picture
from support import (
    SHARED,
    needs_shared,
    real_model,
)

COCO80 = SHARED / "data" / "coco80"


@needs_shared
def test_coco_ap_is_that_of_the_usual_pycocotools_script():
    model, data = real_model("yolo-fastest-1.1"), open_dataset(COCO80 / "coco80.data")
    pictures, truth = data.pictures("valid"), COCO(COCO80 / "instances.json")
    categories = sorted(truth.getCatIds())
    results = [
        {"image_id": int(frame.source.stem), "category_id": categories[c], "bbox": [x, y, r - x, b - y], "score": s}
        for frame in model.stream(pictures, 0.001, 0.6)
        for (x, y, r, b), c, s in zip(
            *(getattr(frame.detections, f).tolist() for f in ("xyxy", "class_id", "confidence")), strict=True
        )
    ]
    usual = COCOeval(truth, truth.loadRes(results), "bbox")
    usual.params.imgIds = [int(picture.stem) for picture in pictures]
    usual.evaluate()
    usual.accumulate()
    usual.summarize()
    ours = coco.score_coco(model, pictures, coco.from_json(COCO80 / "instances.json", pictures, model.names))
    assert list(ours.values()) == pytest.approx(usual.stats, abs=1e-9)
    from_labels = coco.score_coco(model, pictures, coco.from_labels(data.detector_samples("valid", 80), 80))
    assert from_labels["ap50"] == pytest.approx(ours["ap50"], abs=0.01)  # labels have no crowds


def annotations(folder, **changes):
    stored = {
        "images": [{"id": 7, "file_name": "old\\a.jpg"}],
        "categories": [{"id": 5, "name": "dog"}, {"id": 9, "name": "cat"}],
        "annotations": [
            {"image_id": "7", "category_id": 5, "bbox": ["20", 15, 40, 30], "area": None},
            {"image_id": 7, "category_id": 9, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        ],
    }
    return write(folder / "a.json", json.dumps(stored | changes))


def test_classes_are_matched_by_name_and_crowds_left_out(tmp_path):
    pictures = [write_picture(tmp_path / "a.jpg")]
    truth = coco.from_json(annotations(tmp_path), pictures, ["cat", "dog"])
    assert coco.to_labels(truth, pictures)[0].labels.tolist() == [[1, 0.5, 0.5, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"file_name": "a.jpg"}]}, "'id' is missing"),
        ({"images": [{"id": 1, "file_name": "b.jpg"}]}, "no image has the file_name"),
        ({"categories": [{"id": 1, "name": "bird"}]}, "cannot be the model's 2 classes"),
        ({"annotations": [{"image_id": 7, "category_id": 5, "bbox": []}]}, "four numbers"),
        ({"annotations": [{"image_id": [7], "category_id": 5, "bbox": [1, 2, 3, 4]}]}, "not COCO's JSON"),
        ({"annotations": None}, "not COCO's JSON"),
    ],
)
def test_wrong_annotations_are_named(tmp_path, changes, message):
    with pytest.raises(DusknetError, match=rf"a\.json: .*{message}"):
        coco.from_json(annotations(tmp_path, **changes), [tmp_path / "a.jpg"], ["cat", "dog"])


def test_a_cut_file_is_named_with_its_line(tmp_path):
    with pytest.raises(DusknetError, match=r"a\.json:2: this is not JSON"):
        coco.from_json(write(tmp_path / "a.json", '{\n"images": ['), [], [])
