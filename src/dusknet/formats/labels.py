"""YOLO labels: for each object, a line of its class and its box's centre and size as shares of the picture."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dusknet.errors import DusknetError
from dusknet.formats.files import Line, read_lines

Labels = NDArray[np.float32]
"""Rows of class, centre x, centre y, width and height."""
NO_LABELS: Labels = np.zeros((0, 5), np.float32)

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_ROUNDING_TOLERANCE = 0.01
"""How far a box's centre may lie outside the picture, since labelling tools round."""


class LabelError(DusknetError):
    """A wrong line of a label file. `dusknet check` groups these by their `kind`."""

    def __init__(self, line: Line, message: str, kind: str = "malformed label lines") -> None:
        super().__init__(f"{line.place}: {message}")
        self.kind = kind


def read_labels(path: Path, classes: int | None, on_error: Callable[[LabelError], object] | None = None) -> Labels:
    """The boxes of a label file, and those around its polygons. A wrong line raises, or goes to `on_error`."""
    rows = []
    for line in read_lines(path):
        try:
            if line.text.strip(",;") and line.text[0] != "#":
                rows.append(_parse_line(line, classes))
        except LabelError as error:
            if on_error is None:
                raise
            on_error(error)
    return np.array(rows, np.float32).reshape(-1, 5)


def _parse_line(line: Line, classes: int | None) -> list[float]:
    fields = re.split(r"[,;]?\s+|;", line.text.rstrip(",;"))
    # Where spaces or semicolons separate the fields, a comma inside one is a decimal comma.
    fields = [field.replace(",", ".") for field in fields] if len(fields) > 1 else fields[0].split(",")
    is_numeric = all(map(_NUMBER.fullmatch, fields))
    if is_numeric and len(fields) > 6 and len(fields) % 2 and " " in line.text:
        fields = [fields[0], *map(str, _polygon_box(list(map(float, fields[1:]))))]
    if len(fields) not in (5, 6) or not is_numeric:
        raise LabelError(line, f"expected class, centre x, centre y, width and height, found {line.text[:50]!r}")
    class_id, x, y, width, height, *confidence = map(float, fields)
    if confidence and not 0 <= confidence[0] <= 1:
        raise LabelError(line, "a sixth number can only be a confidence from 0 to 1; remove it")
    if not class_id.is_integer() or class_id < 0:
        raise LabelError(line, f"the class is {fields[0]}; it comes first, as a whole number from 0")
    if classes is not None and class_id >= classes:
        problem = f"class {class_id:g}, but the last class is {classes - 1}; classes count from 0"
        raise LabelError(line, problem, "class ids out of range")
    _check_box(line, x, y, width, height)
    return [class_id, x, y, width, height]


def _polygon_box(points: list[float]) -> tuple[float, ...]:
    """The centre and size of the box around x, y, x, y..."""
    if max(points) <= 2:  # a polygon in pixels stays as it is, to be reported
        points = [min(max(value, 0), 1) for value in points]
    left, top, right, bottom = min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def _check_box(line: Line, x: float, y: float, width: float, height: float) -> None:
    if min(width, height) < 0:
        side, way = ("width", "right to left") if width < 0 else ("height", "bottom to top")
        problem = f"the box's {side} is negative, as if it was drawn from {way}; remove the minus sign"
        raise LabelError(line, problem, "boxes of negative size")
    if max(x, y, width, height) > 2:
        problem = "the box seems to be in pixels; divide pixels by the picture's width and height"
        raise LabelError(line, problem, "boxes in pixels")
    if not all(-_ROUNDING_TOLERANCE <= value <= 1 + _ROUNDING_TOLERANCE for value in (x, y)):
        problem = "the box's centre is outside the picture; centre x and centre y run from 0 to 1"
        raise LabelError(line, problem, "boxes outside the picture")


def labels_text(labels: Labels) -> str:
    """The boxes as the text of a label file."""
    return "".join(f"{row[0]:.0f} {row[1]:.6f} {row[2]:.6f} {row[3]:.6f} {row[4]:.6f}\n" for row in labels.tolist())


def label_paths(picture: Path) -> Iterator[Path]:
    """Where a picture's label file may be: beside it, or at the same place under a folder `labels`."""
    beside = picture.with_suffix(".txt")
    yield beside
    parts = beside.parts
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() in ("images", "jpegimages"):
            yield Path(*parts[:index], "labels", *parts[index + 1 :])
