"""The result of detection in one picture."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dusknet.errors import DusknetError
from dusknet.formats.files import PathLike
from dusknet.graph.ops import Array
from dusknet.vision.boxes import corner_and_size, corners
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Picture, to_pillow, view_picture, with_channels

if TYPE_CHECKING:
    from PIL import Image


class Labels(list[str]):
    """A list of class names which, compared with one name, gives a mask as an array does."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, str):
            return np.array([label == other for label in self], bool)
        return super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other) if isinstance(other, str) else super().__ne__(other)


class Detections:
    """What was found in one picture: a row for each box and class, best first."""

    def __init__(
        self, relative: Array, confidence: Array, class_id: Array, names: Sequence[str], size: Size, clip: bool = True
    ) -> None:
        self.relative = relative
        """Centre x, centre y, width and height as shares of the picture, unclipped, as Darknet gives them."""
        self.confidence = confidence
        self.class_id = class_id
        self.names = names
        """The names of all the model's classes, by class id."""
        self.size, self._clip = size, clip
        extent = np.array([*size, *size], np.float32)
        pixels = corners(relative) * extent
        self.xyxy: Array = pixels.clip(0, extent) if clip else pixels
        """Each box's left, top, right and bottom, in the picture's pixels."""

    def __len__(self) -> int:
        return len(self.class_id)

    def __getitem__(self, rows: Any) -> "Detections":
        """Some of the rows, as in `found[found.confidence > 0.5]` or `found[found.labels == "person"]`."""
        if rows is None or (np.ndim(rows) == 0 and np.asarray(rows).dtype.kind in "bU"):
            example = 'found[found.labels == "person"] or found[np.isin(found.labels, ["car", "bus"])]'
            raise DusknetError(f"{rows!r} does not choose rows; give a mask with a value for each, as in {example}")
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        parts = (self.relative[chosen], self.confidence[chosen], self.class_id[chosen])
        return Detections(*parts, self.names, self.size, self._clip)

    def __repr__(self) -> str:
        return f"<Detections: {self}>"

    def __str__(self) -> str:
        return tally(Counter(self.labels))

    @property
    def xywh(self) -> Array:
        """Each box's left, top, width and height in pixels, as COCO has them."""
        return corner_and_size(self.xyxy)

    @property
    def labels(self) -> Labels:
        """Each row's class name."""
        return Labels(self.names[index] for index in self.class_id.tolist())

    def draw(self, image: Picture, *, bgr: bool = False, font: PathLike | None = None) -> "Image.Image":
        """A copy of the picture with boxes and labels on it."""
        from dusknet.vision.drawing import colour_of, draw_boxes

        canvas = to_pillow(with_channels(view_picture(image, bgr=bgr), 3))
        captions = [f"{label} {score:.0%}" for label, score in zip(self.labels, self.confidence, strict=True)]
        draw_boxes(canvas, self.xyxy, [colour_of(index) for index in self.class_id.tolist()], captions, font)
        return canvas

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, for tracking, counting and finer drawing."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise DusknetError(f"this needs {error.name}: run pip install supervision") from error
        data: Any = {"class_name": np.array(self.labels, str)}
        return supervision.Detections(
            self.xyxy.copy(), confidence=self.confidence.copy(), class_id=self.class_id.copy(), data=data
        )

    def to_json(self) -> list[dict[str, Any]]:
        """The `objects` of Darknet's result schema."""
        keys = ("center_x", "center_y", "width", "height")
        boxes, scores = (array.astype(float).round(6).tolist() for array in (self.relative, self.confidence))
        return [
            {
                "class_id": index,
                "name": self.names[index],
                "relative_coordinates": dict(zip(keys, box, strict=True)),
                "confidence": score,
            }
            for index, box, score in zip(self.class_id.tolist(), boxes, scores, strict=True)
        ]


def tally(counts: Counter[str], most: int | None = None) -> str:
    """Counts of classes in words, as "2 dog, 1 cat". Classes after the `most` common are summed up."""
    named = counts.most_common(most)
    others = counts.total() - sum(count for _, count in named)
    return (", ".join(f"{count} {name}" for name, count in named) or "nothing") + f" and {others} more" * bool(others)
