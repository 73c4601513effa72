"""The result of detection in one picture."""

import copy
import io
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from dusknet.errors import DusknetError
from dusknet.formats.files import PathLike
from dusknet.graph.ops import Array
from dusknet.vision.boxes import corner_and_size, corners
from dusknet.vision.fit import Size
from dusknet.vision.origin import Origin
from dusknet.vision.pictures import Picture, Pixels, to_pillow, view_picture, with_channels

_BLUR_CELLS = 5
"""A blurred box keeps only the mean colours of this many cells across and down, whatever its size."""
_NOTEBOOK_SIDE, _NOTEBOOK_ROWS = 800, 20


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
        self.size = size
        self.track_id: Array | None = None
        """With `stream(track=True)`, the number of each row's object, from 1, or -1 until it has been confirmed."""
        self.origin: Origin | None = None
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
        part = copy.copy(self)
        for column in ("relative", "confidence", "class_id", "xyxy", "track_id"):
            if (values := getattr(self, column)) is not None:
                setattr(part, column, values[chosen])
        return part

    def __repr__(self) -> str:
        return f"<Detections: {self}>"

    def __str__(self) -> str:
        return tally(Counter(self.labels))

    def _repr_html_(self) -> str:
        """For notebooks: the drawn picture, if it is still there, and a table of the best rows."""
        import base64
        import html

        rows = [["name", "confidence", "left", "top", "right", "bottom"]]
        for label, score, box in zip(self.labels[:_NOTEBOOK_ROWS], self.confidence, self.xyxy, strict=False):
            rows.append([html.escape(label), f"{score:.0%}", *(f"{edge:.0f}" for edge in box)])
        table = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        picture = ""
        if self.origin and (pixels := self.origin.pixels()) is not None:
            (canvas := self.draw(pixels)).thumbnail((_NOTEBOOK_SIDE, _NOTEBOOK_SIDE))
            canvas.save(content := io.BytesIO(), "JPEG", quality=85)
            picture = f'<img alt="" src="data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}">'
        return f"{picture}<table><caption>{html.escape(str(self))}</caption>{table}</table>"

    @property
    def xywh(self) -> Array:
        """Each box's left, top, width and height in pixels, as COCO has them."""
        return corner_and_size(self.xyxy)

    @property
    def labels(self) -> Labels:
        """Each row's class name."""
        return Labels(self.names[index] for index in self.class_id.tolist())

    def draw(self, image: Picture | None = None, *, bgr: bool = False, font: PathLike | None = None) -> Image.Image:
        """A copy of the picture with boxes and labels on it. By default it is the picture that `detect` was given."""
        from dusknet.vision.drawing import colour_of, draw_boxes

        canvas = to_pillow(self._pixels(image, bgr))
        rows = zip(self.labels, self._track_ids(), self.confidence, strict=True)
        captions = [f"{label} #{track}" if track else f"{label} {score:.0%}" for label, track, score in rows]
        draw_boxes(canvas, self.xyxy, [colour_of(index) for index in self.class_id.tolist()], captions, font)
        return canvas

    def crops(self, image: Picture | None = None, *, bgr: bool = False) -> list[Image.Image]:
        """A copy of what is in each row's box."""
        pixels = self._pixels(image, bgr)
        return [to_pillow(pixels[top:bottom, left:right]) for left, top, right, bottom in self._covering(pixels)]

    def blur(self, image: Picture | None = None, *, bgr: bool = False) -> Image.Image:
        """A copy of the picture in which each box is blurred beyond recognition. It has none of the file's metadata."""
        canvas = to_pillow(pixels := self._pixels(image, bgr))
        for box in self._covering(pixels):
            region = canvas.crop(box)
            across, down = (max(1, min(_BLUR_CELLS, side // _BLUR_CELLS)) for side in region.size)
            cells = region.resize((across, down), Image.Resampling.BOX)
            canvas.paste(cells.resize(region.size, Image.Resampling.BILINEAR), box)
        return canvas

    def to_supervision(self) -> Any:
        """A `supervision.Detections`, for tracking, counting and finer drawing."""
        try:
            import supervision
        except ModuleNotFoundError as error:
            raise DusknetError(f"this needs {error.name}: run pip install supervision") from error
        data: Any = {"class_name": np.array(self.labels, str)}
        return supervision.Detections(
            self.xyxy.copy(), None, self.confidence.copy(), self.class_id.copy(), copy.copy(self.track_id), data
        )

    def to_json(self, *, darknet_only: bool = False) -> list[dict[str, Any]]:
        """The `objects` of Darknet's result schema, with each one's `box` in pixels and any `track_id`."""
        keys = ("center_x", "center_y", "width", "height")
        boxes, scores = (array.astype(float).round(6).tolist() for array in (self.relative, self.confidence))
        objects = [
            {
                "class_id": index,
                "name": self.names[index],
                "relative_coordinates": dict(zip(keys, box, strict=True)),
                "confidence": score,
            }
            for index, box, score in zip(self.class_id.tolist(), boxes, scores, strict=True)
        ]
        if darknet_only:
            return objects
        for each, box, track in zip(objects, self.xyxy.astype(float).round(2).tolist(), self._track_ids(), strict=True):
            each["box"] = dict(zip(("left", "top", "right", "bottom"), box, strict=True))
            if self.track_id is not None:
                each["track_id"] = track
        return objects

    def _track_ids(self) -> list[int | None]:
        tracks = [-1] * len(self) if self.track_id is None else self.track_id.tolist()
        return [track if track > 0 else None for track in tracks]

    def _pixels(self, image: Picture | None, bgr: bool) -> Pixels:
        if image is not None:
            return with_channels(view_picture(image, bgr=bgr), 3)
        if self.origin is None or (pixels := self.origin.pixels()) is None:
            raise DusknetError("the picture has changed or is gone since detection; give it, as in found.draw(picture)")
        return with_channels(pixels, 3)

    def _covering(self, pixels: Pixels) -> list[tuple[int, int, int, int]]:
        """For each box, the whole pixels that it touches in this picture, which may be a resized one; at least one."""
        size = np.array(pixels.shape[1::-1])
        start, end = np.hsplit(self.xyxy * np.tile(size / self.size, 2), 2)
        start = np.floor(start).clip(0, size - 1)
        return list(map(tuple, np.hstack([start, np.ceil(end).clip(start + 1, size)]).astype(int).tolist()))


def tally(counts: Counter[str], most: int | None = None) -> str:
    """Counts of classes in words, as "2 dog, 1 cat". Classes after the `most` common are summed up."""
    named = counts.most_common(most)
    others = counts.total() - sum(count for _, count in named)
    return (", ".join(f"{count} {name}" for name, count in named) or "nothing") + f" and {others} more" * bool(others)
