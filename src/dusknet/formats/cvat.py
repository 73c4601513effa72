"""CVAT's own XML, for images and for video: one file with every picture's shapes."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from dusknet.formats.annotations import (
    Annotation,
    Box,
    Document,
    box_around,
    class_name,
    number,
    parsing,
    rotated_box,
    stated_size,
)

_SHAPES = ("box", "polygon", "ellipse", "mask")
_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton")


def is_cvat(root: Element) -> bool:
    return root.tag == "annotations"


def parse_cvat(root: Element, path: Path) -> Document:
    """The boxes around the shapes that have an area. A video's frames are named as CVAT exports them."""
    with parsing(path, "CVAT's XML"):
        labels = root.findall("meta/*/labels/label")
        names = [class_name(label.findtext("name")) for label in labels if label.findtext("type") not in _WITHOUT_AREA]
        annotations = [
            Annotation(
                image.attrib["name"],
                stated_size(image.get("width"), image.get("height")),
                [_box(shape, shape.get("label")) for shape in image if shape.tag in _SHAPES],
                image.get("subset", ""),
            )
            for image in root.findall("image")
        ]
        size = stated_size(*(root.findtext(f"meta//original_size/{side}") for side in ("width", "height")))
        frames: dict[tuple[str, int], list[Box]] = {}
        for track in root.findall("track"):
            for shape in track:
                if shape.tag in _SHAPES and shape.get("outside") != "1":
                    key = track.get("subset", ""), int(number(shape.attrib["frame"]))
                    frames.setdefault(key, []).append(_box(shape, track.get("label")))
    annotations += [Annotation(f"frame_{frame:06}", size, boxes, subset) for (subset, frame), boxes in frames.items()]
    return Document(names, annotations)


def _box(shape: Element, name: str | None) -> Box:
    def numbers(*keys: str) -> list[float]:
        return [number(shape.attrib[key]) for key in keys]

    if shape.tag == "polygon":
        points = shape.attrib["points"].replace(";", ",").split(",")
        return box_around(name, points[::2], points[1::2])
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return box_around(name, (left, left + width), (top, top + height))
    degrees = number(shape.get("rotation", 0))
    if shape.tag == "ellipse":
        x, y, rx, ry = numbers("cx", "cy", "rx", "ry")
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        across, down = math.hypot(rx * cos, ry * sin), math.hypot(rx * sin, ry * cos)
        return box_around(name, (x - across, x + across), (y - down, y + down))
    box = box_around(name, numbers("xtl", "xbr"), numbers("ytl", "ybr"))
    return rotated_box(box, degrees, ((box.left + box.right) / 2, (box.top + box.bottom) / 2)) if degrees else box
