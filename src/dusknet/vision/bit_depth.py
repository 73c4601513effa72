"""Samples of more than 8 bits, scaled to 8 by the depth that they use: a 12-bit sensor's are stored in 16."""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile

_WIDE_RAW_MODE = re.compile(r"(RGB[AX]?|LA);16[BLN]")


def to_8_bits(samples: NDArray[np.integer[Any]]) -> NDArray[np.uint8]:
    """The high 8 bits of the least depth of 8, 10, 12... bits that holds the largest sample."""
    samples = samples.clip(0, None)
    depth = max(8, int(samples.max()).bit_length())
    depth += depth % 2
    if 8 < depth < 16 and not ((samples % 256).any() and (samples % 257).any()):
        depth = 16  # a dark picture that was widened from 8 bits
    return (samples >> (depth - 8)).astype(np.uint8)


def narrowed_grey(image: Image.Image) -> Image.Image:
    """An image in one of Pillow's integer modes as L or LA. Pillow's own conversion would clip at 255."""
    is_unsigned = getattr(image, "tag_v2", {}).get(ExifTags.Base.SampleFormat, (1,)) == (1,)
    samples = np.asarray(image)
    if image.format == "TIFF" and image.mode == "I" and is_unsigned:
        samples = samples.view(np.uint32)
    grey = Image.fromarray(to_8_bits(samples))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(samples != image.info["transparency"]))
    return grey


def narrowed_colour(image: ImageFile.ImageFile, reopen: Callable[[], ImageFile.ImageFile]) -> Image.Image:
    """An unloaded image as it is, unless its 16-bit colour samples use fewer bits.

    Pillow keeps only each sample's high byte. Decoding the file again in the other byte order gives the low one.
    """
    if not (raw_mode := _wide_raw_mode(image)):
        return image
    high = _decoded_as(image, raw_mode)
    if high[..., :3].max() >= 64:
        return image
    if raw_mode.startswith("LA"):
        low = _decoded_as(reopen(), "RGBA")[..., [1, 1, 1, 3]]
    else:
        is_big_endian = raw_mode[-1] == "B" or (raw_mode[-1] == "N" and sys.byteorder == "big")
        low = _decoded_as(reopen(), raw_mode[:-1] + ("L" if is_big_endian else "B"))
    samples = high.astype(np.uint16) << 8 | low
    return Image.fromarray(np.dstack([to_8_bits(part) for part in np.dsplit(samples, [3]) if part.size]))


def _wide_raw_mode(image: ImageFile.ImageFile) -> str | None:
    """Pillow's name for the layout of the file's samples, if they are 16-bit colour."""
    match image.tile[:1]:
        case [("ppm", _, _, ("RGB", 0xFFFF))]:
            return "RGB;16B"
        case [(_, _, _, str(raw_mode) | (str(raw_mode), *_))] if _WIDE_RAW_MODE.fullmatch(raw_mode):
            return raw_mode
    return None


def _decoded_as(image: ImageFile.ImageFile, raw_mode: str) -> NDArray[np.uint8]:
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]))
        if isinstance(tile.args, tuple) and tile[0] != "ppm"
        else tile._replace(codec_name=tile[0].replace("ppm", "raw"), args=raw_mode)
        for tile in image.tile
    ]
    return np.asarray(image)
