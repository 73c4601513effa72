"""Boxes with legible captions."""

import colorsys
import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dusknet.errors import naming
from dusknet.formats.files import PathLike, user_path
from dusknet.graph.ops import Array
from dusknet.vision.fit import Size

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Colour = tuple[int, ...]
Rectangle = tuple[int, int, int, int]

_SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "NotoSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "FreeSerif.ttf",  # Linux
    "arial.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Nirmala.ttf",
    "leelawui.ttf",  # Windows
    "Arial Unicode.ttf",  # macOS
)


def colour_of(class_id: int) -> Colour:
    """A class's colour, bright enough for black text. Hues step by the golden ratio, so that neighbours differ."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.3 + class_id * 0.618034) % 1, 0.6, 1))


def draw_boxes(
    canvas: Image.Image, xyxy: Array, colours: Sequence[Colour], captions: Sequence[str], font: PathLike | None = None
) -> None:
    """Draws boxes and their captions on `canvas`. Give the best box first: a caption that finds no room is left out."""
    pen, side = ImageDraw.Draw(canvas), (canvas.width + canvas.height) / 2
    edges = xyxy.clip(0, [canvas.width - 1, canvas.height - 1] * 2).round().astype(int).reshape(-1, 2, 2)
    rows = list(zip(np.sort(edges, axis=1).reshape(-1, 4).tolist(), colours, captions, strict=True))
    width, rim = max(2, round(side / 280)), max(1, round(side / 1000))
    for (left, top, right, bottom), colour, _ in reversed(rows):
        # A dark rim on both sides of the line shows on bright pictures, as its colour does on dark ones.
        pen.rectangle((left - rim, top - rim, right + rim, bottom + rim), outline="black", width=width + 2 * rim)
        pen.rectangle((left, top, right, bottom), outline=colour, width=width)
    taken: list[Rectangle] = []
    for box, colour, caption in rows:
        text = caption_mask(caption, max(11, round(side / 42)), str(font) if font else None)
        if place := next(
            (p for p in _places(box, text.size, canvas.size) if not any(_meet(p, t) for t in taken)), None
        ):
            taken.append(place)
            canvas.paste(colour, place)
            canvas.paste("black" if sum(colour[:3]) > 300 else "white", place, text)


def _places(box: Rectangle, caption: Size, canvas: Size) -> Iterator[Rectangle]:
    """Where a caption may stand, best first: outside or inside its box's top and then its bottom, left before right."""
    (left, top, right, bottom), (width, height) = box, caption
    for x, y in itertools.product((left, right + 1 - width), (top - height, top, bottom + 1, bottom + 1 - height)):
        x, y = max(0, min(x, canvas[0] - width)), max(0, min(y, canvas[1] - height))
        yield x, y, x + width, y + height


def _meet(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


@functools.lru_cache(maxsize=2048)
def caption_mask(caption: str, size: int, font: str | None) -> Image.Image:
    """A caption rendered as a mask. Rendering text costs more than all the other drawing, so masks are cached."""
    face = _given_font(font, size) if font else _font_for(frozenset(c for c in caption if not c.isascii()), size)
    margin = max(1, size // 6)
    left, top, right, bottom = map(int, face.getbbox(caption))
    top, bottom = min(top, size // 6), max(bottom, size + size // 6)
    mask = Image.new("L", (right - left + 2 * margin, bottom - top + margin))
    ImageDraw.Draw(mask).text((margin - left, margin - top), caption, 255, face)
    return mask


@functools.lru_cache(maxsize=64)
def _given_font(path: str, size: int) -> Font:
    with naming(path, "load a font from"):
        return ImageFont.truetype(user_path(path), size)


@functools.lru_cache(maxsize=256)
def _font_for(letters: frozenset[str], size: int) -> Font:
    """Pillow's own font for ASCII, and otherwise the installed one that has most of the letters."""
    if not letters:
        return ImageFont.load_default(size)

    def missing(face: Font) -> int:
        box = bytes(face.getmask("\U0010ffff"))
        return sum(bytes(face.getmask(letter)) == box for letter in letters)

    return min([*_installed_fonts(size), ImageFont.load_default(size)], key=missing)


@functools.lru_cache(maxsize=8)
def _installed_fonts(size: int) -> list[Font]:
    fonts: list[Font] = []
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            fonts.append(ImageFont.truetype(name, size))
    return fonts
