"""How a picture is laid onto a network's input, by Darknet's rules."""

from typing import NamedTuple

import numpy as np

from dusknet.graph.ops import Array

Size = tuple[int, int]
"""Width and height."""

FILL = 0.5
"""The input's value where the picture does not reach."""


class Fit(NamedTuple):
    """How a picture meets the input: scaled to `scaled` and centred on a canvas, which it may underfill or overhang."""

    picture: Size
    scaled: Size
    canvas: Size
    opencv_zoom: float | None = None
    """If set, sampling follows cv2.resize with this scale factor; 0 stands for the ratio of the sizes."""

    @classmethod
    def stretch(cls, picture: Size, canvas: Size) -> "Fit":
        """The fit that fills the canvas, whatever the picture's proportions."""
        return cls(picture, canvas, canvas)

    @classmethod
    def letterbox(cls, picture: Size, canvas: Size) -> "Fit":
        """The fit that keeps the proportions and shows the whole picture."""
        return cls(picture, min(_undistorted(picture, canvas)), canvas)

    @classmethod
    def cover(cls, picture: Size, canvas: Size) -> "Fit":
        """The fit that keeps the proportions and fills the canvas, cropping the picture to its centre."""
        return cls(picture, max(_undistorted(picture, canvas)), canvas)

    def samples(self, axis: int) -> Array:
        """For each column (axis 0) or row of the canvas, its coordinate in the picture; -1 where there is none.

        The corners are aligned: the first and last samples fall on the first and last pixels.
        """
        length, scaled, canvas = (size[axis] for size in (self.picture, self.scaled, self.canvas))
        position = np.arange(canvas) - int((canvas - scaled) / 2)
        coordinate = position * ((length - 1) / max(scaled - 1, 1))
        if self.opencv_zoom is not None:
            coordinate = (
                ((position + 0.5) / (self.opencv_zoom or scaled / length) - 0.5).astype(np.float32).clip(0, length - 1)
            )
        return np.where((position >= 0) & (position < scaled), coordinate, -1)

    def to_picture(self, boxes: Array) -> Array:
        """Boxes that are relative to the canvas, made relative to the picture."""
        if self.scaled == self.canvas:
            return boxes
        share = np.divide(self.scaled, self.canvas, dtype=np.float32)
        return np.hstack([(boxes[:, :2] - (1 - share) / 2) / share, boxes[:, 2:] / share])


def _undistorted(picture: Size, canvas: Size) -> tuple[Size, Size]:
    """The picture's size when it is scaled to the canvas's width, and when it is scaled to its height."""
    (w, h), (width, height) = picture, canvas
    return (width, max(1, h * width // w)), (max(1, w * height // h), height)
