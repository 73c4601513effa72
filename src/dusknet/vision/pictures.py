"""From whatever a user calls a picture to its pixels."""

import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, UnidentifiedImageError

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
_SQUARE = 256
"""The side of a piece that stays in the cache while it is copied, however it is turned."""


def read_picture(picture: Picture, *, alpha: bool = False, bgr: bool = False, exif: bool = True) -> Pixels:
    """Files are decoded by their content, to RGB, or to RGBA with `alpha`. `bgr` describes an array."""
    return packed(view_picture(picture, alpha=alpha, bgr=bgr, exif=exif))


def view_picture(picture: Picture, *, alpha: bool = False, bgr: bool = False, exif: bool = True) -> Pixels:
    """The same pixels, in whatever order they lie. Putting a photo's in order takes about as long as decoding them."""
    if isinstance(picture, np.ndarray):
        return _checked(picture, bgr)
    if not isinstance(picture, str | os.PathLike | bytes | bytearray | memoryview | Image.Image):
        raise DusknetError(f"a picture is a path, bytes, a PIL image or an array, not {type(picture).__name__}")
    if isinstance(picture, Image.Image):
        with _reading("the picture"):
            return _upright(_pixels(picture, alpha), _orientation(picture) if exif else 1)
    with _opened(picture) as image:
        pixels = _decoded_in_place(image) if _is_colour_jpeg(image) and not alpha else _pixels(image, alpha)
        return _upright(pixels, _orientation(image) if exif else 1)


def _is_colour_jpeg(image: Image.Image) -> bool:
    """One that ends within its header has no tile, and would decode to black."""
    return isinstance(image, JpegImagePlugin.JpegImageFile) and image.mode == "RGB" and bool(image.tile)


def _decoded_in_place(image: Image.Image) -> Pixels:
    """Pillow is lent an array to decode into, since it would give up memory of its own only as a copy."""
    room = np.zeros((image.height, image.width, 4), np.uint8)
    image.im = lent = Image.frombuffer("RGBX", image.size, room, "raw", "RGBX", 0, 1).im
    image.load()
    return room[..., :3] if image.im is lent else np.asarray(image)


def _orientation(image: Image.Image) -> object:
    """Pillow turns a TIFF while it decodes it, and drops the tag."""
    return image.getexif().get(ExifTags.Base.Orientation)


def _upright(pixels: Pixels, orientation: object) -> Pixels:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def packed(pixels: Pixels) -> Pixels:
    """Contiguous. Left to itself, NumPy would copy a few bytes at a time."""
    if pixels.flags.c_contiguous:
        return pixels
    copy, (height, width, channels) = np.empty(pixels.shape, np.uint8), pixels.shape
    for top, left, channel in itertools.product(range(0, height, _SQUARE), range(0, width, _SQUARE), range(channels)):
        piece = np.s_[top : top + _SQUARE, left : left + _SQUARE, channel]
        copy[piece] = pixels[piece]
    return copy


def picture_size(path: Path, exif: bool = True) -> tuple[int, int]:
    """Width and height, from the file's header."""
    with _opened(path) as image:
        upright = image.format == "TIFF"  # Pillow turns these by itself
        turned = exif and not upright and _orientation(image) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def decode_and_tell_if_turned(path: Path) -> bool:
    """Whether the file has an EXIF turn or flip. It raises as `read_picture` would, at a fraction of the cost."""
    with _opened(path) as image:
        turned = _orientation(image) in range(2, 9)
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
    if (pixels.shape[2], channels) == (4, 3):
        return pixels[..., :3]
    return np.atleast_3d(np.asarray(to_pillow(pixels).convert(_MODES[channels])))


def to_pillow(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else packed(pixels))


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
