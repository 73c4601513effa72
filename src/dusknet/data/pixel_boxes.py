"""Between boxes in pixels and a detector's samples, whose boxes are shares of the picture."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dusknet.data.datasets import DetectorSample
from dusknet.data.findings import Findings
from dusknet.errors import DusknetError
from dusknet.formats.annotations import Annotation, Box, Kind
from dusknet.formats.labels import NO_LABELS
from dusknet.vision.boxes import corners
from dusknet.vision.metadata import orientation_in
from dusknet.vision.pictures import picture_size

Size = tuple[float, float]
_KINDS: tuple[Kind, ...] = ("object", "difficult", "crowd")
"""The kinds of boxes, in the order of a sample's fields."""
_OVERHANG = 1.02
"""How far boxes may reach, as a share of a picture's side, and still be taken to fit it."""


def to_samples(
    annotations: Mapping[Path, Annotation], names: Sequence[str], exif: bool, found: Findings
) -> list[DetectorSample]:
    """The samples for the pictures' annotations. Boxes of other classes than `names` are left out."""
    groups: dict[tuple[Size, Size], list[Path]] = defaultdict(list)
    for picture, annotation in annotations.items():
        try:
            groups[annotation.size, picture_size(picture, exif)].append(picture)
        except DusknetError as error:
            found.errors["unreadable pictures"].append(str(error))
    ids, samples = {name: index for index, name in enumerate(names)}, {}
    for (stated, real), pictures in groups.items():
        # A size that is merely wrong is more common than pictures that were resized after labelling. Only boxes that
        # do not fit the real size tell them apart, so all pictures with the same two sizes are judged together.
        boxes = [box for picture in pictures for box in annotations[picture].boxes]
        is_resized = _fit(boxes, stated) and not _fit(boxes, real)
        for picture in pictures:
            annotation, size = annotations[picture], real
            if annotation.is_scaled:
                size = stated
            elif stated != real and stated == real[::-1] and _fit(boxes, stated) and (turn := _turn(picture, exif)):
                annotation = annotation._replace(boxes=[_upright(box, stated, turn) for box in annotation.boxes])
            elif stated != real and min(stated) > 0:
                size, verdict = (stated, "are scaled to the real one") if is_resized else (real, "fit the real one")
                found.warnings[f"pictures whose labels state another size, and {verdict}"].append(str(picture))
            samples[picture] = _sample(picture, annotation.boxes, size, ids, found)
    return [samples[picture] for picture in annotations if picture in samples]


def _fit(boxes: Sequence[Box], size: Size) -> bool:
    return min(size) > 0 and all(b.right <= size[0] * _OVERHANG and b.bottom <= size[1] * _OVERHANG for b in boxes)


def _turn(picture: Path, exif: bool) -> int | None:
    """The EXIF orientation, if it swaps the picture's sides."""
    if not exif or picture_size(picture) == picture_size(picture, exif=False):
        return None
    with Image.open(picture) as image:
        return orientation_in(image.info)


def _upright(box: Box, stored: Size, orientation: int) -> Box:
    """A box that was drawn on a picture as it is stored, on that picture once its EXIF quarter turn is undone."""
    left, right = (stored[1] - box.bottom, stored[1] - box.top) if orientation in (6, 7) else (box.top, box.bottom)
    top, bottom = (stored[0] - box.right, stored[0] - box.left) if orientation in (7, 8) else (box.left, box.right)
    return box._replace(left=left, top=top, right=right, bottom=bottom)


def _sample(picture: Path, boxes: Sequence[Box], size: Size, ids: Mapping[str, int], found: Findings) -> DetectorSample:
    rows: dict[Kind, list[tuple[float, ...]]] = {kind: [] for kind in _KINDS}
    for box in boxes:
        left, right = max(box.left / size[0], 0), min(box.right / size[0], 1)
        top, bottom = max(box.top / size[1], 0), min(box.bottom / size[1], 1)
        if left > right or top > bottom:
            found.warnings["boxes that are left out, as they lie outside the picture"].append(str(picture))
        elif box.name in ids:
            rows[box.kind].append((ids[box.name], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top))
    return DetectorSample(picture, *(np.array(each, np.float32) if each else NO_LABELS for each in rows.values()))


def to_annotation(sample: DetectorSample, names: Sequence[str], exif: bool = True) -> Annotation:
    """A sample's boxes in pixels, for the writers of VOC and COCO."""
    size = picture_size(sample.path, exif)
    boxes = [
        Box(names[int(class_id)], left, top, right, bottom, kind)
        for kind, labels in zip(_KINDS, sample[1:], strict=True)
        for class_id, (left, top, right, bottom) in zip(
            labels[:, 0], (corners(labels[:, 1:].astype(float)) * (size * 2)).tolist(), strict=True
        )
    ]
    return Annotation(sample.path.name, size, boxes)
