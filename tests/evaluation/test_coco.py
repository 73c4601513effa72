"""COCO's AP against pycocotools."""

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from dusknet import evaluate
from dusknet.data.discovery import open_dataset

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
    ours = evaluate(model, data, annotations=COCO80 / "instances.json").report["coco"]
    assert list(ours.values()) == pytest.approx(usual.stats, abs=1e-9)
    from_labels = evaluate(model, data, coco=True).report["coco"]
    assert from_labels["ap50"] == pytest.approx(ours["ap50"], abs=0.01)  # labels have no crowds
