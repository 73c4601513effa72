"""The output lines that several `darknet` commands share, in Darknet's wording."""

import math
from collections import defaultdict

from dusknet.cli.terminal import printable
from dusknet.inference.model import Model
from dusknet.vision.detections import Detections

_TYPE_NUMBERS = {"region": 27, "yolo": 28, "Gaussian_yolo": 29}
"""The values of the heads in the C program's enum of layer types."""


def print_heads(model: Model) -> None:
    for index, head in model.architecture.heads.items():
        if head.kind in _TYPE_NUMBERS:
            print(f" Detection layer: {index} - type = {_TYPE_NUMBERS[head.kind]} ")


def print_profile(model: Model) -> None:
    for layers, kernels, seconds in model.profile():
        print(f"{min(layers):3d} - fw-layer - type: {', '.join(kernels)} - {1e3 * seconds:f} ms")


def by_box(found: Detections) -> list[list[int]]:
    """The row numbers of `found`, grouped by box in Darknet's order: boxes from the left, a box's best class first."""
    rows: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for row, box in enumerate(found.relative.tolist()):
        rows[tuple(box)].append(row)
    ordered = sorted(rows.items(), key=lambda item: item[0][0] - item[0][2] / 2)
    return [[best, *sorted(others, key=lambda row: found.class_id[row])] for _, (best, *others) in ordered]


def score(found: Detections, row: int) -> str:
    """A detection's class and confidence, as in `dog: 87%`."""
    return f"{printable(found.names[found.class_id[row]])}: {100 * found.confidence[row]:.0f}%"


def place(found: Detections, row: int) -> str:
    """A detection's box as -ext_output prints it: in pixels, unclipped, with halves rounded away from zero."""
    x, y, w, h = found.relative[row] * (found.size * 2)
    left, top, width, height = (math.copysign(math.floor(abs(v) + 0.5), v) for v in (x - w / 2, y - h / 2, w, h))
    return f"\t(left_x: {left:4.0f}   top_y: {top:4.0f}   width: {width:4.0f}   height: {height:4.0f})"
