"""Label Studio's JSON and JSON-MIN: a list of tasks, whose regions are in percent of the picture."""

import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from dusknet.formats.annotations import Annotation, Box, Document, box_around, number, parsing, rotated_box, stated_size

_PICTURE = re.compile(r"(?:.*[?&]d=)?([^?]*\.(?:jpe?g|png|bmp|gif|webp|tiff?))(?:[?&].*)?", re.IGNORECASE)


def is_label_studio(stored: Any) -> bool:
    task = stored[0] if isinstance(stored, list) and stored and isinstance(stored[0], dict) else {}
    return {"data", "annotations"} <= task.keys() or "annotation_id" in task or "annotator" in task


def parse_label_studio(tasks: Any, path: Path) -> Document:
    """The rectangles and polygons of each task that was labelled."""
    annotations = []
    with parsing(path, "Label Studio's JSON"):
        for task in tasks:
            if (regions := _regions(task)) is None:
                continue
            first = regions[0] if regions else {}
            width, height = stated_size(first.get("original_width"), first.get("original_height"))
            size = (width or 100, height or 100)
            boxes = [box for region in regions for box in _boxes(region, size)]
            annotations.append(Annotation(_picture(task.get("data", task)), size, boxes, is_scaled=True))
    return Document([], annotations)


def _picture(fields: dict[str, Any]) -> str:
    """The path in a task's address of its picture, under whatever key."""
    matches = (_PICTURE.fullmatch(value) for value in fields.values() if isinstance(value, str))
    return unquote(match[1] if (match := next(filter(None, matches), None)) else fields["image"].strip())


def _regions(task: dict[str, Any]) -> list[dict[str, Any]] | None:
    """A task's regions, or None if nobody labelled it. Of several annotations, the ground truth or the last counts."""
    if "data" not in task:
        lists = (value for value in task.values() if isinstance(value, list))
        regions = [region for each in lists for region in each if isinstance(region, dict)]
        return regions if regions or task.get("annotation_id") else None
    if not (done := [each for each in task["annotations"] if not each.get("was_cancelled")]):
        return None
    chosen = max(reversed(done), key=lambda each: bool(each.get("ground_truth")))
    return [result | result["value"] for result in chosen["result"] if "value" in result]


def _boxes(region: dict[str, Any], size: tuple[float, float]) -> list[Box]:
    """A box for each of a region's labels. A rectangle turns about its top left corner."""
    names = region.get("rectanglelabels") or region.get("polygonlabels") or region.get("labels") or []
    if "points" in region:
        xs, ys = ([number(point[axis]) for point in region["points"]] for axis in (0, 1))
    elif "height" in region:
        left, top, width, height = (number(region[key]) for key in ("x", "y", "width", "height"))
        xs, ys = [left, left + width], [top, top + height]
    else:
        return []
    xs, ys = [x * size[0] / 100 for x in xs], [y * size[1] / 100 for y in ys]
    return [
        rotated_box(box_around(name, xs, ys), number(region.get("rotation") or 0), (xs[0], ys[0])) for name in names
    ]
