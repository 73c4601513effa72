"""From whatever a user calls a picture to its pixels."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from dusknet.errors import DusknetError

Pixels = NDArray[np.uint8]
"""Height x width x channels: grey, RGB or RGBA."""
Picture: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | Pixels"

FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_picture(picture: Picture, *, alpha: bool = False, bgr: bool = False, exif: bool = True) -> Pixels:
    """Files are decoded by their content, to RGB, or to RGBA with `alpha`. `bgr` describes an array."""
    if isinstance(picture, np.ndarray):
        return _checked(picture, bgr)
    if not isinstance(picture, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        raise DusknetError(f"a picture is a path, bytes, a PIL image or an array, not {type(picture).__name__}")
    if isinstance(picture, Image.Image):
        with _reading("the picture"):
            return _pixels(ImageOps.exif_transpose(picture) if exif else picture, alpha)
    with _opened(picture) as image:
        if exif:
            ImageOps.exif_transpose(image, in_place=True)
        return _pixels(image, alpha)


def picture_size(path: Path, exif: bool = True) -> tuple[int, int]:
    """Width and height, from the file's header."""
    with _opened(path) as image:
        upright = image.format == "TIFF"  # Pillow turns these by itself
        turned = exif and not upright and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def decode_and_tell_if_turned(path: Path) -> bool:
    """Whether the file has an EXIF turn or flip. It raises as `read_picture` would, at a fraction of the cost."""
    with _opened(path) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
        image.draft(None, (1, 1))
        _pixels(image, alpha=False)
        return turned


@contextmanager
def _opened(picture: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Iterator[Image.Image]:
    """Given a name, Pillow would map the file, which scrambles a turned TIFF."""
    with (
        _reading(picture if isinstance(picture, str | os.PathLike) else "the picture"),
        Path(picture).open("rb") if isinstance(picture, str | os.PathLike) else io.BytesIO(picture) as file,
        Image.open(file, formats=list(FORMATS)) as image,
    ):
        yield image


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise DusknetError(f"{name}: this is not a picture in {', '.join(FORMATS)} format") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise DusknetError(f"{name}: cannot read it: {getattr(error, 'strerror', None) or error}") from error


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """Grey is spread or mixed, and alpha dropped or made opaque, to suit a network."""
    if pixels.shape[2] == channels:
        return pixels
    if channels not in _MODES or pixels.shape[2] not in _MODES:
        raise DusknetError(f"the network takes {channels} channels, but the picture has {pixels.shape[2]}")
    return np.atleast_3d(np.asarray(to_pillow(pixels).convert(_MODES[channels])))


def to_pillow(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _pixels(image: Image.Image, alpha: bool) -> Pixels:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; convert them to 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey instead of scaling it
        image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    mode = "RGBA" if alpha else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _checked(array: Pixels, bgr: bool) -> Pixels:
    if array.dtype != np.uint8:
        raise DusknetError(f"a picture array must be uint8, from 0 to 255, not {array.dtype}; convert it")
    if array.ndim not in (2, 3) or array.size == 0:
        raise DusknetError(f"a picture array is height x width x channels, not {array.shape}")
    array = np.atleast_3d(array)
    if bgr and array.shape[2] == 4:
        return array[..., [2, 1, 0, 3]]
    return array[..., ::-1] if bgr else array
