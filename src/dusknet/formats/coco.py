"""COCO's JSON: one file with the images, categories and annotations of a split."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dusknet.formats.annotations import (
    Annotation,
    Box,
    Document,
    Kind,
    box_around,
    class_name,
    number,
    parsing,
    stated_size,
)

_PLACEHOLDERS = {"background", "_background_", "__background__", "n/a"}


def is_coco(stored: Any) -> bool:
    return isinstance(stored, dict) and {"images", "annotations", "categories"} <= stored.keys()


def parse_coco(stored: Any, path: Path) -> Document:
    """The classes in the order of their ids, and each image's boxes."""
    with parsing(path, "COCO's JSON"):
        names = {_id(category["id"]): class_name(category["name"]) for category in stored["categories"]}
        images = {
            _id(image["id"]): Annotation(
                image["file_name"].strip(), stated_size(image.get("width"), image.get("height")), []
            )
            for image in stored["images"]
        }
        if len(images) < len({image["file_name"] for image in stored["images"]}):
            raise ValueError("two images have the same id; give each its own")
        for entry in stored["annotations"]:
            image, category = _id(entry["image_id"]), _id(entry["category_id"])
            if category not in names:
                raise ValueError(f"an annotation has the category_id {category}, which no category has; add it")
            if image in images:  # scripts that take a subset often leave every annotation in
                images[image].boxes.append(_box(entry, names[category]))
        # Roboflow adds a category without annotations as the supercategory of the others.
        parents = {
            each.get("supercategory") for each in stored["categories"] if each.get("supercategory") != each["name"]
        }
        used = {_id(entry["category_id"]) for entry in stored["annotations"]}
        declared = [
            names[key]
            for key in sorted(names, key=lambda key: (isinstance(key, str), key))
            if key in used or not (names[key] in parents or names[key].lower() in _PLACEHOLDERS)
        ]
    return Document(declared, list(images.values()))


def _box(entry: dict[str, Any], name: str) -> Box:
    """An annotation's bbox, or without one the box around its polygons."""
    bbox, polygons = entry.get("bbox") or [], entry.get("segmentation")
    if len(bbox) == 4:
        left, top, width, height = map(number, bbox)
        xs, ys = [left, left + width], [top, top + height]
    elif not bbox and polygons and isinstance(polygons, list):
        xs, ys = ([value for polygon in polygons for value in polygon[axis::2]] for axis in (0, 1))
    else:
        raise ValueError(f"annotation {entry.get('id', '')} has neither a bbox of four numbers nor a polygon")
    kind: Kind = "crowd" if entry.get("iscrowd") in (1, "1") else "difficult" if entry.get("difficult") else "object"
    return box_around(name, xs, ys, kind)._replace(area=number(entry.get("area") or 0))


def _id(stored: Any) -> int | str:
    """An image's or a category's id. As a number if it can be, so that 7 and "7" are one id."""
    return stored if isinstance(stored, str) and not stored.isdecimal() else int(stored)


def coco_text(names: Sequence[str], annotations: Sequence[Annotation]) -> str:
    """The annotations as JSON. Ids count from 1, since pycocotools takes 0 for "none"."""
    category_ids = {name: index for index, name in enumerate(names, 1)}
    images, entries = [], list[dict[str, Any]]()
    for image_id, (picture, (width, height), boxes, *_) in enumerate(annotations, 1):
        images.append({"id": image_id, "file_name": picture, "width": width, "height": height})
        for box in boxes:
            bbox = [round(value, 2) for value in (box.left, box.top, box.right - box.left, box.bottom - box.top)]
            entry = {"id": len(entries) + 1, "image_id": image_id, "category_id": category_ids[box.name], "bbox": bbox}
            entry |= {"area": round(bbox[2] * bbox[3], 2), "segmentation": [], "iscrowd": int(box.kind == "crowd")}
            entries.append(entry | ({"difficult": 1} if box.kind == "difficult" else {}))
    categories = [{"id": index, "name": name, "supercategory": ""} for index, name in enumerate(names, 1)]
    return json.dumps({"info": {}, "licenses": [], "categories": categories, "images": images, "annotations": entries})
