"""Pascal VOC: an XML file for each picture, and lists of the splits in ImageSets/Main."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dusknet.formats.annotations import Annotation, Box, Document, Kind, box_around, parsing, stated_size
from dusknet.formats.files import read_lines

_EDGES = ("xmin", "ymin", "xmax", "ymax")


def is_voc(root: Element) -> bool:
    return root.tag == "annotation"


def parse_voc(root: Element, path: Path) -> Document:
    """The one annotation of a file. An object's parts are not objects."""
    with parsing(path, "Pascal VOC"):
        boxes = [_box(element) for element in root.findall("object")]
    size = stated_size(*(root.findtext(f"size/{side}") for side in ("width", "height")))
    return Document([], [Annotation(root.findtext("filename", "").strip(), size, boxes)])


def _box(element: Element) -> Box:
    kind: Kind = "difficult" if element.findtext("difficult", "").strip().lower() in ("1", "true") else "object"
    if (box := element.find("bndbox")) is not None:
        left, top, right, bottom = map(box.findtext, _EDGES)
        return box_around(element.findtext("name"), (left, right), (top, bottom), kind)
    if not (points := element.findall("polygon//*")):
        raise ValueError("an object has neither a bndbox nor a polygon")
    xs, ys = ([point.text for point in points if point.tag[0] == axis] for axis in "xy")
    return box_around(element.findtext("name"), xs, ys, kind)


def read_image_set(path: Path, encoding: str = "utf-8") -> list[str]:
    """The pictures that a split's list names, without suffixes. Where a tool lists whole paths, the stem counts."""
    names = (line.text.replace("\\", "/") for line in read_lines(path, encoding) if line.text)
    return [re.sub(r"(?i)(?:.*/)?(.*)\.(jpe?g|png|bmp|webp|tiff?|xml)$", r"\1", name) for name in names]


def read_label_map(path: Path, encoding: str = "utf-8") -> list[str]:
    """The class names in CVAT's labelmap.txt, whose lines are name:colour:parts:actions."""
    return [line.text.rsplit(":", 3)[0] for line in read_lines(path, encoding) if line.text and line.text[0] != "#"]


def voc_text(annotation: Annotation) -> str:
    """An annotation as XML. The format has no crowds, so they become difficult objects."""

    def add(parent: Element, **values: object) -> None:
        for tag, value in values.items():
            SubElement(parent, tag).text = f"{round(value, 2):.10g}" if isinstance(value, float) else str(value)

    root = Element("annotation")
    add(root, filename=annotation.picture)
    add(SubElement(root, "size"), width=annotation.size[0], height=annotation.size[1], depth=3)
    for box in annotation.boxes:
        element = SubElement(root, "object")
        add(element, name=box.name, pose="Unspecified", truncated=0, difficult=int(box.kind != "object"))
        add(SubElement(element, "bndbox"), **dict(zip(_EDGES, box[1:5], strict=True)))
    indent(root)
    return tostring(root, "unicode") + "\n"
