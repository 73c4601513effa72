"""Boxes with legible captions."""

import colorsys
import functools
from collections.abc import Sequence
from contextlib import suppress

from PIL import Image, ImageDraw, ImageFont

from dusknet.errors import naming
from dusknet.formats.files import PathLike, user_path
from dusknet.graph.ops import Array

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Colour = tuple[int, ...]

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
    """Draws boxes and their captions on `canvas`. Give the best box first: its caption ends up on top."""
    pen, side = ImageDraw.Draw(canvas), (canvas.width + canvas.height) / 2
    boxes = xyxy.clip(0, [canvas.width - 1, canvas.height - 1] * 2).round().astype(int).tolist()
    rows = list(zip(boxes, colours, captions, strict=True))[::-1]
    for (left, top, right, bottom), colour, _ in rows:
        frame = (*sorted((left, right)), *sorted((top, bottom)))
        pen.rectangle((frame[0], frame[2], frame[1], frame[3]), outline=colour, width=max(1, round(side / 280)))
    for (left, top, _, _), colour, caption in rows:
        text = _caption_mask(caption, max(11, round(side / 42)), str(font) if font else None)
        x = max(0, min(left, canvas.width - text.width))
        y = top - text.height if top >= text.height else top
        canvas.paste(colour, (x, y, x + text.width, y + text.height))
        canvas.paste("black" if sum(colour[:3]) > 300 else "white", (x, y), text)


@functools.lru_cache(maxsize=2048)
def _caption_mask(caption: str, size: int, font: str | None) -> Image.Image:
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
