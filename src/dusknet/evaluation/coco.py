"""COCO's AP, by pycocotools, for any classes and file names."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dusknet.errors import needing

with needing("eval"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

from dusknet.data.datasets import DetectorSample
from dusknet.data.pixel_boxes import to_annotation
from dusknet.evaluation.detector import RESULTS_LOWEST_SCORE, RESULTS_NMS, Track
from dusknet.formats.annotations import Annotation
from dusknet.inference.model import Model

METRICS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)

Entry = dict[str, Any]
"""An annotation or a result in COCO's schema. Its image is a picture's index, and its category a model's class."""


def coco_truths(
    samples: Sequence[DetectorSample],
    stored: Mapping[Path, Annotation],
    names: Sequence[str],
    ids: Sequence[int | None],
    exif: bool = True,
) -> list[Entry]:
    """The samples' boxes in pixels. `ids` has the model's class for each of the `names`.

    A picture's `stored` annotation is preferred, if its size is right, since it has the areas of the objects' masks.
    """
    entries, class_ids = [], dict(zip(names, ids, strict=True))
    for number, sample in enumerate(samples):
        annotation, own = to_annotation(sample, names, exif), stored.get(sample.path)
        if own and not own.is_scaled and own.size in (annotation.size, (0, 0)):
            annotation = own
        for box in annotation.boxes:
            if (class_id := class_ids.get(box.name)) is not None:
                bbox = [box.left, box.top, box.right - box.left, box.bottom - box.top]
                entry = {"image_id": number, "category_id": class_id, "bbox": bbox, "iscrowd": box.kind != "object"}
                entries.append(entry | ({"area": box.area} if box.area else {}))
    return entries


def score_coco(
    model: Model,
    pictures: Sequence[Path],
    truths: Sequence[Entry],
    track: Track | None = None,
    nms: float | None = None,
    tile: bool = False,
) -> dict[str, float | None]:
    """COCO's twelve metrics. One that has no truths, such as `ap_small` without small boxes, is None."""
    frames, found = model.stream(pictures, RESULTS_LOWEST_SCORE, RESULTS_NMS if nms is None else nms, tile=tile), []
    for number, frame in enumerate(track(frames, len(pictures)) if track else frames):
        rows = frame.detections
        found += [
            {"image_id": number, "category_id": int(class_id), "bbox": box, "score": score}
            for class_id, box, score in zip(rows.class_id, rows.xywh.tolist(), rows.confidence.tolist(), strict=True)
        ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(*(_indexed(each, len(pictures), len(model.names)) for each in (truths, found)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {name: float(value) if value >= 0 else None for name, value in zip(METRICS, evaluation.stats, strict=True)}


def _indexed(entries: Sequence[Entry], pictures: int, classes: int) -> Any:
    """A pycocotools index of the entries. Their ids start from 1, since it takes 0 for "unmatched"."""
    whole = [{"iscrowd": 0, "area": e["bbox"][2] * e["bbox"][3], **e, "id": n} for n, e in enumerate(entries, 1)]
    images, categories = ([{"id": index} for index in range(count)] for count in (pictures, classes))
    index = COCO()
    index.dataset = {"images": images, "categories": categories, "annotations": whole}
    index.createIndex()
    return index
