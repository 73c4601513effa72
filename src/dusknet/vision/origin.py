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

_GRID, _CENTRES = 24, 8
"""A fingerprint samples so many rows and columns, and boxes. Reading every pixel would cost as much as a copy."""


class Origin:
    """A picture's path or bytes, or a weak reference to its array or image, with a fingerprint of its pixels."""

    def __init__(self, picture: Picture, seen: tuple[Pixels, Array] | None = None, **reading: bool) -> None:
        """`seen` has what `view_picture` gave with the keywords `reading`, and the boxes relative to that.

        A frame's own pixels need none, since nobody fills them again.
        """
        self._file: Path | bytes | None = None
        self._held: Callable[[], Picture | None] | None = None
        if isinstance(picture, str | os.PathLike):
            self._file = user_path(picture).absolute()
        elif isinstance(picture, bytes | bytearray | memoryview):
            self._file = bytes(picture)
        else:
            self._held = weakref.ref(picture)
        self._reading, self._boxes = reading, seen[1] if seen else None
        self._fingerprint = _fingerprint(*seen) if seen else None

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
        return pixels if self._boxes is None or _fingerprint(pixels, self._boxes) == self._fingerprint else None


def _fingerprint(pixels: Pixels, boxes: Array) -> tuple[int, ...]:
    """The size, and a checksum of a grid of pixels and of the best boxes' centres, which a moving object leaves."""
    height, width, _ = pixels.shape
    grid = pixels[:: 1 + height // _GRID, :: 1 + width // _GRID]
    checksum = zlib.crc32(grid.tobytes())
    for x, y, _, _ in boxes[:_CENTRES].tolist():
        checksum = zlib.crc32(pixels[int(y * height) % height, int(x * width) % width].tobytes(), checksum)
    return height, width, checksum
