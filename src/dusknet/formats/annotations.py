"""A picture's boxes as the formats other than YOLO's hold them: in pixels, under their classes' names."""

import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import read_text

Kind = Literal["object", "difficult", "crowd"]


class Box(NamedTuple):
    """An object's class and edges. The picture's top left corner is at 0, 0."""

    name: str
    left: float
    top: float
    right: float
    bottom: float
    kind: Kind = "object"
    area: float = 0
    """The pixels of the object's mask, by which COCO calls it small, medium or large. 0 if unknown."""


class Annotation(NamedTuple):
    """What a label file says about one picture. The path and the size may be stale."""

    picture: str
    size: tuple[float, float]
    """The width and height, or zeros."""
    boxes: list[Box]
    subset: str = ""
    """The tool's name for the part of the dataset that has the picture."""
    is_scaled: bool = False
    """Whether the boxes were stored as shares of the picture, and so hold at whatever size it has now."""


class Document(NamedTuple):
    """A label file for many pictures."""

    names: list[str]
    """The classes that it declares, in order."""
    annotations: list[Annotation]


def box_around(name: object, xs: Sequence[Any], ys: Sequence[Any], kind: Kind = "object") -> Box:
    """The box of a polygon's points, or of two opposite corners. Some tools write numbers as text."""
    xs, ys = list(map(number, xs)), list(map(number, ys))
    return Box(class_name(name), min(xs), min(ys), max(xs), max(ys), kind)


def rotated_box(box: Box, degrees: float, pivot: tuple[float, float]) -> Box:
    """The upright box around `box` after a clockwise turn."""
    turn, centre = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees))), complex(*pivot)
    points = [(complex(x, y) - centre) * turn + centre for x in (box.left, box.right) for y in (box.top, box.bottom)]
    return box_around(box.name, [point.real for point in points], [point.imag for point in points])


def number(stored: Any) -> float:
    """A coordinate or a size. In text, a comma is a decimal comma."""
    try:
        value = float(stored.replace(",", ".") if isinstance(stored, str) else stored)
    except (TypeError, ValueError, OverflowError):
        value = math.nan
    if not abs(value) < 1e9:
        raise ValueError("a coordinate is missing" if stored is None else f"{str(stored)[:30]!r} is not a coordinate")
    return value


def stated_size(width: Any, height: Any) -> tuple[float, float]:
    """A picture's size as a label file has it. The picture itself knows better, so a wrong one is no error."""
    try:
        return number(width), number(height)
    except ValueError:
        return 0, 0


def class_name(stored: object) -> str:
    """A class's name on one line, as a .names file needs it."""
    if stored is None or not (name := " ".join(str(stored).split())):
        raise ValueError("a class has no name")
    if re.search("[\ud800-\udfff\ufffd]", name):
        raise ValueError("a class's name is in another encoding; give that with --encoding")
    return unicodedata.normalize("NFC", name)


@contextmanager
def parsing(place: object, format_name: str) -> Iterator[None]:
    """Turns the errors of walking a document of the wrong shape into a DusknetError."""
    try:
        yield
    except KeyError as error:
        raise DusknetError(f"{place}: this is not {format_name}: the key {error} is missing") from error
    except ValueError as error:
        raise DusknetError(f"{place}: {error}") from error
    except (TypeError, AttributeError, IndexError, OverflowError) as error:
        raise DusknetError(f"{place}: this is not {format_name}: a value is of the wrong type") from error


def read_json(path: Path, encoding: str = "utf-8") -> Any:
    try:
        return json.loads(read_text(path, encoding))
    except json.JSONDecodeError as error:
        raise DusknetError(f"{path}:{error.lineno}: this is not JSON: {error.msg}") from error
    except (RecursionError, ValueError) as error:
        raise DusknetError(f"{path}: this JSON nests too deeply, or has too long a number") from error


def read_xml(path: Path, encoding: str = "utf-8") -> ElementTree.Element:
    """An XML file's root. Entities are refused, since they can name other files or grow without bound."""
    with naming(path), path.open("rb") as file:
        declared = re.match(rb"<\?xml[^>]*encoding=.(?!utf)([\w-]+)", file.read(100), re.IGNORECASE)
    text = read_text(path, declared[1].decode() if declared else encoding)
    if "<!ENTITY" in text:
        raise DusknetError(f"{path}: this XML declares an entity, which labels never need; remove its DOCTYPE")
    try:
        # Stray bytes are common in <path>, which is not needed. `class_name` refuses them where they matter.
        return ElementTree.fromstring(re.sub("[\udc80-\udcff]", "\ufffd", text.lstrip()))
    except ElementTree.ParseError as error:
        raise DusknetError(f"{path}:{error.position[0]}: this is not XML: {str(error).partition(':')[0]}") from error
