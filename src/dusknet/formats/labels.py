"""YOLO labels: for each object, a line of its class and its box's centre and size as shares of the picture."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dusknet.errors import DusknetError
from dusknet.formats.files import Line, read_lines

Labels = NDArray[np.float32]
"""Rows of class, centre x, centre y, width and height."""

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SLACK = 0.01
"""Labelling tools round, so a box on the edge may lie just past it."""


class LabelError(DusknetError):
    def __init__(self, line: Line, message: str, kind: str = "malformed label lines") -> None:
        super().__init__(f"{line.place}: {message}")
        self.kind = kind


def read_labels(path: Path, classes: int | None, on_error: Callable[[LabelError], object] | None = None) -> Labels:
    """A wrong line raises, or is handed to `on_error` and passed over."""
    rows = []
    for line in read_lines(path):
        try:
            if line.text.strip(",;") and line.text[0] != "#":
                rows.append(_row(line, classes))
        except LabelError as error:
            if on_error is None:
                raise
            on_error(error)
    return np.array(rows, np.float32).reshape(-1, 5)


def _row(line: Line, classes: int | None) -> list[float]:
    fields = re.split(r"[,;]?\s+|;", line.text.rstrip(",;"))
    # Among fields that are already apart, a comma can only be a decimal one.
    fields = [field.replace(",", ".") for field in fields] if len(fields) > 1 else fields[0].split(",")
    if len(fields) not in (5, 6) or not all(map(_NUMBER.fullmatch, fields)):
        raise LabelError(line, f"expected class, centre x, centre y, width and height, found {line.text[:50]!r}")
    class_id, x, y, width, height, *confidence = map(float, fields)
    if confidence and not 0 <= confidence[0] <= 1:
        raise LabelError(line, "a sixth number can only be a confidence from 0 to 1; remove it")
    if not class_id.is_integer() or class_id < 0:
        raise LabelError(line, f"the class is {fields[0]}; it comes first, as a whole number from 0")
    if classes is not None and class_id >= classes:
        raise LabelError(
            line, f"class {class_id:g} in a network of {classes} classes, which count from 0", "class ids out of range"
        )
    if not all(-_SLACK <= value <= 1 + _SLACK for value in (x, y)) or not all(0 <= v <= 2 for v in (width, height)):
        raise LabelError(
            line,
            "the box is outside the picture; divide pixels by the picture's width and height",
            "boxes outside the picture, or in pixels",
        )
    return [class_id, x, y, width, height]
