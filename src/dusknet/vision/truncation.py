"""Completes a picture file that lacks only its last few bytes, as some do in most public datasets."""

import io
import re
import zlib

import numpy as np
from PIL import Image

from dusknet.vision.metadata import JPEG_SIGNATURE, PNG_SIGNATURE, png_chunk

_MOST_MISSING = 0.02
"""The share of a picture that may be lost."""
_MOST_PADDING_BYTES = 256

_EOI = b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
"""Any JPEG marker but the restart markers, which lie within a scan."""
_MCU_SIDE = 16


def completed(content: bytes) -> bytes:
    """A file from `without_metadata` with an ending made up. If too much is missing, it still fails to decode."""
    try:
        if content.startswith(JPEG_SIGNATURE):
            return _completed_jpeg(content)
        if content.startswith(PNG_SIGNATURE):
            return _completed_png(content)
    except (OSError, ValueError, IndexError, zlib.error):  # more is wrong with the file than its end
        return content
    return content + bytes(min(_MOST_PADDING_BYTES, int(_MOST_MISSING * len(content))))


def _completed_png(content: bytes) -> bytes:
    width, height = Image.open(io.BytesIO(content)).size
    position = len(PNG_SIGNATURE)
    while content[position + 4 : position + 8] != b"IDAT":
        position += 12 + int.from_bytes(content[position : position + 4])
    compressed = content[position + 8 :][: int.from_bytes(content[position : position + 4])]
    rows = zlib.decompressobj().decompress(compressed, 8 * (width + 1) * height)
    # The stream is left open, because Pillow takes the end of a short stream for the end of the picture.
    deflate = zlib.compressobj(0)
    padded = deflate.compress(rows + bytes(int(_MOST_MISSING * len(rows)))) + deflate.flush(zlib.Z_SYNC_FLUSH)
    return content[:position] + png_chunk(b"IDAT", padded) + png_chunk(b"IEND", b"")


def _completed_jpeg(content: bytes) -> bytes:
    """Given an end marker, libjpeg makes up all that is missing, so the loss is measured first.

    The data run out at the first pixel that changes when arbitrary bytes are put before that marker.
    """
    if (end := _end_of_last_scan(content)) is None:
        return content
    data = content[:end].rstrip(b"\xff")
    images = (Image.open(io.BytesIO(data + tail + _EOI)) for tail in (b"", bytes(range(200))))
    plain, extended = (np.atleast_3d(np.asarray(image)) for image in images)
    (height, width, _), changed = plain.shape, (plain != extended).any(2)
    top, left = divmod(int(changed.argmax()), width)
    # Smoothing the colour planes carries a change into the row above its MCU.
    missing = (height - top) * width - left * min(_MCU_SIDE + 1, height - top) if changed.any() else 0
    allowed = max(_MOST_MISSING * changed.size, min(2 * _MCU_SIDE**2, changed.size / 4))
    return data + _EOI if missing <= allowed else content


def _end_of_last_scan(content: bytes) -> int | None:
    """Where the data stop of the scan that brings the last bit of every coefficient, if the file gets that far."""
    position, components, finished = 2, 0, set[tuple[int, int]]()
    while (marker := _MARKER.search(content, position)) and marker[0] != _EOI:
        position = marker.end() + max(2, int.from_bytes(content[marker.end() : marker.end() + 2]))
        body = content[marker.end() + 2 : position]
        if position > len(content):
            break
        if marker[0][1] in (0xC0, 0xC1, 0xC2):  # the frame's header
            components = body[5]
        elif marker[0][1] == 0xDA:  # a scan's header
            first, last, approximation = body[-3:]
            if approximation % 16 == 0:
                finished |= {(component, k) for component in body[1:-3:2] for k in range(first, last + 1)}
            if len(finished) >= 64 * components:
                return following.start() if (following := _MARKER.search(content, position)) else len(content)
    return None
