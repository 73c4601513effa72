"""COCO's AP, by pycocotools, for any classes and file names."""

import contextlib
import io
import json
from collections import defaultdict
from collections.abc import Sequence
from operator import itemgetter
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from dusknet.errors import DusknetError, naming, needing

with needing("eval"):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

from dusknet.data.datasets import DetectorSample
from dusknet.evaluation.detector import RESULTS_LOWEST_SCORE, RESULTS_NMS, Track
from dusknet.inference.model import Model
from dusknet.vision.boxes import corner_and_size, corners
from dusknet.vision.pictures import picture_size

METRICS = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)

Annotations = dict[str, list[dict[str, Any]]]
"""COCO's schema. The images are the pictures to score, and the categories the model's classes, both in order."""


def from_labels(samples: Sequence[DetectorSample], classes: int, exif: bool = True) -> Annotations:
    """YOLO labels as COCO annotations, in pixels."""
    objects = [
        {"image_id": number, "category_id": int(class_id), "bbox": box}
        for number, (path, labels, *_) in enumerate(samples)
        for class_id, box in zip(
            labels[:, 0], corner_and_size(corners(labels[:, 1:]) * (picture_size(path, exif) * 2)).tolist(), strict=True
        )
    ]
    return {
        "images": [{"id": number} for number in range(len(samples))],
        "categories": [{"id": index} for index in range(classes)],
        "annotations": objects,
    }


def from_json(path: Path, pictures: Sequence[Path], names: Sequence[str]) -> Annotations:
    """A COCO JSON's annotations for these pictures and class names.

    Pictures are matched by the ends of their paths; classes by name, or else in the order of their ids.
    """
    try:
        with naming(path):
            stored = json.loads(path.read_bytes())
        images = {
            PurePosixPath(image["file_name"].replace("\\", "/")).parts: {"id": _id(image["id"])}
            for image in stored["images"]
        }
        categories = sorted(({**each, "id": _id(each["id"])} for each in stored["categories"]), key=itemgetter("id"))
        by_name = {category["name"]: category for category in categories}
        objects = list(map(_annotation, stored["annotations"]))
    except json.JSONDecodeError as error:
        raise DusknetError(f"{path}:{error.lineno}: this is not JSON: {error.msg}") from error
    except KeyError as error:
        raise DusknetError(f"{path}: this is not COCO's JSON: the key {error} is missing") from error
    except (ValueError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        problem = "this is not COCO's JSON, with images, categories, and annotations whose bbox is four numbers"
        raise DusknetError(f"{path}: {problem}") from error
    if by_name.keys() >= set(names):
        categories = [by_name[name] for name in names]
    elif len(categories) != len(names):
        raise DusknetError(f"{path}: its {len(categories)} categories cannot be the model's {len(names)} classes")
    by_file_name = {parts[-1:]: image for parts, image in images.items()}
    images |= by_file_name if len(by_file_name) == len(images) else {}

    def image_for(picture: Path) -> dict[str, Any]:
        parts = picture.absolute().parts
        if found := next((images[parts[i:]] for i in range(len(parts)) if parts[i:] in images), None):
            return dict(found)
        raise DusknetError(f"{path}: no image has the file_name of {picture}")

    return {"images": list(map(image_for, pictures)), "categories": categories, "annotations": objects}


def _annotation(stored: dict[str, Any]) -> dict[str, Any]:
    """An annotation's fields that scoring reads, with their types checked. Some tools write numbers as text."""
    left, top, width, height = map(float, stored["bbox"])
    return {
        "image_id": _id(stored["image_id"]),
        "category_id": _id(stored["category_id"]),
        "bbox": [left, top, width, height],
        "area": float(stored.get("area") or width * height),
        "iscrowd": int(stored.get("iscrowd") or 0),
    }


def _id(stored: Any) -> int | str:
    """An image's or a category's id. As a number if it can be, so that 7 and "7" are one id."""
    return stored if isinstance(stored, str) and not stored.isdecimal() else int(stored)


def to_labels(truth: Annotations, pictures: Sequence[Path], exif: bool = True) -> list[DetectorSample]:
    """COCO annotations as YOLO labels. Crowds are left out, since Darknet's mAP has no notion of them."""
    class_ids, rows = {category["id"]: i for i, category in enumerate(truth["categories"])}, defaultdict(list)
    for entry in truth["annotations"]:
        if entry["category_id"] in class_ids and not entry.get("iscrowd"):
            left, top, width, height = entry["bbox"]
            rows[entry["image_id"]].append(
                [class_ids[entry["category_id"]], left + width / 2, top + height / 2, width, height]
            )
    return [
        DetectorSample(
            path, (np.reshape(rows[image["id"]], (-1, 5)) / (1, *picture_size(path, exif) * 2)).astype(np.float32)
        )
        for path, image in zip(pictures, truth["images"], strict=True)
    ]


def score_coco(
    model: Model, pictures: Sequence[Path], truth: Annotations, track: Track | None = None
) -> dict[str, float | None]:
    """COCO's twelve metrics. One that has no truths, such as `ap_small` without small boxes, is None."""
    frames, found = model.stream(pictures, RESULTS_LOWEST_SCORE, RESULTS_NMS), []
    for frame, image in zip(track(frames, len(pictures)) if track else frames, truth["images"], strict=True):
        rows = frame.detections
        found += [
            {"image_id": image["id"], "category_id": truth["categories"][class_id]["id"], "bbox": box, "score": score}
            for class_id, box, score in zip(rows.class_id, rows.xywh.tolist(), rows.confidence.tolist(), strict=True)
        ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(truth, truth["annotations"]), _indexed(truth, found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {name: float(value) if value >= 0 else None for name, value in zip(METRICS, evaluation.stats, strict=True)}


def _indexed(truth: Annotations, objects: list[dict[str, Any]]) -> Any:
    """A pycocotools index of `objects`. Their ids start from 1, since it takes 0 for "unmatched"."""
    whole = [{"iscrowd": 0, "area": o["bbox"][2] * o["bbox"][3], **o, "id": n} for n, o in enumerate(objects, 1)]
    index = COCO()
    index.dataset = {**truth, "annotations": whole}
    index.createIndex()
    return index
