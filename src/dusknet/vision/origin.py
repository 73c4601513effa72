"""The way back from detections to their picture, which neither copies its pixels nor keeps them in memory."""

import os
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dusknet.errors import DusknetError
from dusknet.formats.files import user_path
from dusknet.graph.ops import Array
from dusknet.vision.pictures import Picture, Pixels, view_picture

_GRID = 24
"""A fingerprint samples about this many rows and columns. Reading every pixel would cost as much as a copy."""


class Origin:
    """A picture's path or bytes, or a weak reference to its array or image, with a fingerprint of its pixels."""

    def __init__(self, picture: Picture, pixels: Pixels, boxes: Array, **reading: bool) -> None:
        """`pixels` are what `view_picture` gave with the keywords `reading`, and `boxes` are relative to them."""
        self._file: Path | bytes | None = None
        self._held: Callable[[], Picture | None] | None = None
        if isinstance(picture, str | os.PathLike):
            self._file = user_path(picture).absolute()
        elif isinstance(picture, bytes | bytearray | memoryview):
            self._file = bytes(picture)
        else:
            self._held = weakref.ref(picture)
        self._reading, self._boxes = reading, boxes
        self._fingerprint = _fingerprint(pixels, boxes)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the path, but never the picture itself."""
        return vars(self) | {"_held": None, "_file": self._file if isinstance(self._file, Path) else None}

    def pixels(self) -> Pixels | None:
        """The picture's pixels, or None if it is gone or has changed."""
        picture = self._held() if self._held else self._file
        if picture is None or (isinstance(picture, Path) and not picture.is_file()):  # a pipe would block
            return None
        try:
            pixels = view_picture(picture, **self._reading)
        except DusknetError:
            return None
        return pixels if _fingerprint(pixels, self._boxes) == self._fingerprint else None


def _fingerprint(pixels: Pixels, boxes: Array) -> tuple[int, ...]:
    """The size, and a checksum of a grid of pixels and of each box's centre, which a moving object leaves."""
    height, width, _ = pixels.shape
    grid = pixels[:: 1 + height // _GRID, :: 1 + width // _GRID]
    x, y = ((boxes[:, :2] % 1) * (width - 1, height - 1)).astype(int).T
    return height, width, zlib.crc32(grid.tobytes() + pixels[y, x].tobytes())
