"""Pixels from a picture in any form: a file, its bytes, a PIL image or an array."""

import io
import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from dusknet.errors import DusknetError
from dusknet.formats.files import PathLike, user_path
from dusknet.vision.bit_depth import narrowed_colour, narrowed_grey
from dusknet.vision.metadata import JPEG_SIGNATURE, PNG_SIGNATURE, orientation_in, without_metadata
from dusknet.vision.truncation import completed

Pixels = NDArray[np.uint8]
"""Height x width x channels: grey, RGB or RGBA."""
Encoded = PathLike | bytes | bytearray | memoryview
"""A picture file, by its path or its content."""
Picture: TypeAlias = Encoded | Image.Image | Pixels

FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
}
_SIGNATURES = {JPEG_SIGNATURE[:2]: "JPEG", PNG_SIGNATURE: "PNG", b"GIF8": "GIF", b"II*\0": "TIFF", b"MM\0*": "TIFF"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BLOCK_SIDE = 256
"""The side of a block of pixels that stays in the cache while it is copied, however the picture is turned."""
_NEARLY_WHITE = 200


def read_picture(picture: Picture, *, alpha: bool = False, bgr: bool = False, exif: bool = True) -> Pixels:
    """A picture's contiguous pixels. Files are decoded by their content, to RGB, or to RGBA with `alpha`.

    `bgr` says that an array is in OpenCV's order. `exif` turns the picture upright.
    """
    return packed(view_picture(picture, alpha=alpha, bgr=bgr, exif=exif))


def view_picture(picture: Picture, *, alpha: bool = False, bgr: bool = False, exif: bool = True) -> Pixels:
    """The pixels of `read_picture`, with any strides. Making a photo's contiguous costs as much as decoding them."""
    if isinstance(picture, np.ndarray):
        return _checked(picture, bgr)
    if isinstance(picture, Image.Image):
        with _reading("the picture"):
            pixels, orientation = _pixels(picture, alpha), orientation_in(picture.info)
    elif isinstance(picture, str | os.PathLike | bytes | bytearray | memoryview):
        pixels, orientation = _decode(picture, alpha)
    else:
        raise DusknetError(f"a picture is a path, bytes, a PIL image or an array, not {type(picture).__name__}")
    return _upright(pixels, orientation) if exif else pixels


def picture_size(picture: Encoded, exif: bool = True) -> tuple[int, int]:
    """The width and height that `read_picture` would give, from the file's header."""
    with _opened(picture) as file:
        content, info = without_metadata(file, header_only=True)
        try:
            image = _identify(content)
        except OSError:  # a WebP is identified only if it is whole
            image = _identify(_completed(content))
        is_on_its_side = exif and orientation_in(info or image.info) > 4
        return (image.height, image.width) if is_on_its_side else image.size


def decode_and_tell_if_turned(path: Path) -> bool:
    """Whether the file has an EXIF turn or flip. It raises as `read_picture` would, at a fraction of the cost."""
    with _opened(path) as file:
        is_tiff = _SIGNATURES.get(file.read(4)) == "TIFF"
        is_turned_tiff = is_tiff and _identify(file).getexif().get(ExifTags.Base.Orientation) in range(2, 9)
    return _decode(path, alpha=False, reduced=True)[1] > 1 or is_turned_tiff


def _decode(picture: Encoded, alpha: bool, reduced: bool = False) -> tuple[Pixels, int]:
    """A file's pixels, and the orientation that they still need: Pillow turns a TIFF while it decodes it."""

    def decode(content: IO[bytes]) -> tuple[Pixels, int]:
        image = _identify(content)
        if reduced:
            image.draft(None, (1, 1))
        if image.format == "JPEG" and image.mode == "RGB" and not alpha:
            return _decoded_in_place(image), orientation_in(info)
        return _pixels(narrowed_colour(image, lambda: _identify(content)), alpha), orientation_in(info or image.info)

    with _opened(picture) as file:
        content, info = without_metadata(file)
        try:
            return decode(content)
        except (OSError, ValueError):
            return decode(_completed(content))


def _completed(content: IO[bytes]) -> IO[bytes]:
    content.seek(0)
    return io.BytesIO(completed(content.read()))


@contextmanager
def _opened(picture: Encoded) -> Iterator[IO[bytes]]:
    """The picture as a file that can seek. Given a name, Pillow would map the file, which scrambles a turned TIFF."""
    if isinstance(picture, str | os.PathLike):
        with _reading(picture), user_path(picture).open("rb") as file:
            yield file if file.seekable() else io.BytesIO(file.read())
    else:
        with _reading("the picture"):
            yield io.BytesIO(picture)


def _identify(content: IO[bytes]) -> ImageFile.ImageFile:
    """Reads a file's header. The pixels are decoded when they are first used."""
    try:
        image = Image.open(content, formats=list(FORMATS))
    except (UnidentifiedImageError, KeyError):  # Pillow before 11.2 does not know the last format
        content.seek(0)
        start = content.read(8)
        for signature, kind in _SIGNATURES.items():
            if start.startswith(signature):
                raise OSError(f"the {kind} file is truncated, damaged, or of a rare kind; save it again") from None
        raise _NotAPictureError("the file is empty, so " * (not start)) from None
    if image.format == "JPEG" and not image.tile:
        raise OSError("the JPEG file is truncated within its header")
    if image.format == "TIFF" and "tiff:Orientation" in str(image.info.get("xmp")):  # Pillow would turn it by that
        content.seek(0)
        return Image.open(io.BytesIO(content.read().replace(b"tiff:Orientation", b"tiff:orientation")))
    return image


class _NotAPictureError(Exception):
    """The content is in none of the formats. The message is a clause that says more, if there is more to say."""


@contextmanager
def _reading(name: object) -> Iterator[None]:
    """Turns a failure to read a picture into a DusknetError. Pillow's parsers raise exceptions of every type."""
    try:
        yield
    except (DusknetError, MemoryError):
        raise
    except _NotAPictureError as error:
        raise DusknetError(f"{name}: {error}this is not a picture in {', '.join(FORMATS)} format") from None
    except Exception as error:
        raise DusknetError(f"{name}: cannot read it: {getattr(error, 'strerror', None) or error}") from error


def _decoded_in_place(image: Image.Image) -> Pixels:
    """Has Pillow decode into an array of ours, since it hands over memory of its own only as a copy."""
    buffer = np.zeros((image.height, image.width, 4), np.uint8)
    image.im = lent = Image.frombuffer("RGBX", image.size, buffer, "raw", "RGBX", 0, 1).im
    image.load()
    return buffer[..., :3] if image.im is lent else np.asarray(image)


def _pixels(image: Image.Image, alpha: bool) -> Pixels:
    """An image of any mode as RGB, or as RGBA with `alpha`."""
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; convert them to 8 or 16 bits")
    if image.mode.startswith("I"):
        image = narrowed_grey(image)
    mode = "RGBA" if alpha or image.has_transparency_data else "RGB"
    return with_channels(np.asarray(image if image.mode == mode else image.convert(mode)), 4 if alpha else 3)


def _checked(array: Pixels, bgr: bool) -> Pixels:
    """A user's array as height x width x channels, in RGB order."""
    if array.dtype != np.uint8:
        raise DusknetError(f"a picture array must be uint8, from 0 to 255, not {array.dtype}; convert it")
    if array.ndim not in (2, 3) or array.size == 0:
        raise DusknetError(f"a picture array is height x width x channels, not {array.shape}")
    array = np.atleast_3d(array)
    if bgr and array.shape[2] == 4:
        return array[..., [2, 1, 0, 3]]
    return array[..., ::-1] if bgr else array


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    """A view of the pixels with an EXIF orientation undone."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def packed(pixels: Pixels) -> Pixels:
    """The pixels in contiguous memory. A copy goes by blocks and planes: NumPy's own moves a few bytes at a time."""
    if pixels.flags.c_contiguous:
        return pixels
    copy, (height, width, channels) = np.empty(pixels.shape, np.uint8), pixels.shape
    tops, lefts = range(0, height, _BLOCK_SIDE), range(0, width, _BLOCK_SIDE)
    for top, left, channel in itertools.product(tops, lefts, range(channels)):
        block = np.s_[top : top + _BLOCK_SIDE, left : left + _BLOCK_SIDE, channel]
        copy[block] = pixels[block]
    return copy


def with_channels(pixels: Pixels, channels: int) -> Pixels:
    """The pixels as a network takes them: grey is spread or mixed, and alpha flattened or made opaque."""
    if pixels.shape[2] == channels:
        return pixels
    if channels not in _MODES or pixels.shape[2] not in _MODES:
        raise DusknetError(f"the network takes {channels} channels, but the picture has {pixels.shape[2]}")
    if pixels.shape[2] == 4:
        return with_channels(_flattened(pixels), channels)
    return np.atleast_3d(np.asarray(to_pillow(pixels).convert(_MODES[channels])))


def _flattened(rgba: Pixels) -> Pixels:
    """The picture on white, or on black if it would not show on white."""
    opacity = rgba[..., 3]
    if opacity.min() == 255 or not opacity.any():  # screen captures leave the fourth byte at 0
        return rgba[..., :3]
    image = to_pillow(rgba)
    for background in ("white", "black"):
        canvas = Image.new("RGB", image.size, background)
        canvas.paste(image, mask=image)
        if (pixels := np.asarray(canvas)).min() < _NEARLY_WHITE:
            break
    return pixels


def to_pillow(pixels: Pixels) -> Image.Image:
    """The pixels as a PIL image of mode L, RGB or RGBA."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else packed(pixels))
