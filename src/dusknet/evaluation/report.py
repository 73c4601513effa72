"""The scores as HTML: a page that needs no other file, and a table for notebooks."""

import base64
import functools
import io
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import jinja2
from PIL import Image

from dusknet.evaluation.mistakes import Entry
from dusknet.vision.pictures import to_pillow, view_picture

_WORST, _PICTURES, _SUSPECTS, _MATRIX_CLASSES = 60, 240, 60, 30
"""The most that the page shows: the worst pictures of all, those and each class's and kind's, suspects, and classes."""
_PICTURE_SIDE, _CROP_SIDE, _JPEG_BYTES = 512, 256, 40_000

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dusknet.evaluation"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["file_name"] = lambda path: PurePath(*PurePath(path).parts[-2:])


class Thumbnail(NamedTuple):
    """A part of a picture, as a small JPEG."""

    address: str
    """The JPEG, as a data URL."""
    view: tuple[int, int, int, int]
    """The part's left, top, width and height in the picture's pixels, in which boxes are drawn over it."""


def render_table(report: Entry) -> str:
    """The headline figure, and the tables of classes and mistakes."""
    return _templates.get_template("table.html").render(report=report)


def render_page(report: Entry, title: str, exif: bool) -> str:
    """The whole report. Its pictures are read again, and turned upright if `exif`, as they were for the model."""
    read = functools.lru_cache(1)(lambda path: to_pillow(view_picture(path, exif=exif)))
    suspects, pictures = report["suspects"][:_SUSPECTS], _chosen(report["worst_pictures"])
    cells = {(cell["label"], cell["class"]): cell["count"] for cell in report["confusion"]}
    return _templates.get_template("report.html").render(
        report=report,
        title=title,
        suspects=[(suspect, _thumbnail(read(suspect["path"]), suspect.get("xyxy"))) for suspect in suspects],
        pictures=[(picture, _thumbnail(read(picture["path"]))) for picture in pictures],
        cells=cells,
        matrix_classes=_most_confused(cells, [row["name"] for row in report["classes"]]),
    )


def _chosen(worst: Sequence[Entry]) -> list[Entry]:
    """The worst pictures, then in turns the worst of each class, kind and pair of them, so that filters find some."""
    groups = defaultdict[tuple[str, ...], Counter[int]](Counter)
    for rank, picture in enumerate(worst):
        for mistake in picture["mistakes"]:
            kind, name = mistake["kind"], mistake["class"]
            for group in (("", name), (kind, ""), (kind, name)):
                groups[group][rank] += 1
    rankings = ([rank for rank, _ in groups[group].most_common()] for group in sorted(groups, key=all))
    turns = (rank for turn in itertools.zip_longest(*rankings) for rank in turn if rank is not None)
    ranks = dict.fromkeys(itertools.chain(range(len(worst))[:_WORST], turns))
    return [worst[rank] for rank in sorted(list(ranks)[:_PICTURES])]


def _most_confused(cells: dict[tuple[str | None, str | None], int], names: Sequence[str]) -> list[str | None]:
    """The matrix's rows and columns: the classes that are in most mistakes, in their order, and then the background."""
    mistakes = Counter[str | None]()
    for (label, found), count in cells.items():
        mistakes.update(dict.fromkeys((label, found), count * (label != found)))
    shown = dict(mistakes.most_common(_MATRIX_CLASSES))
    return [name for name in dict.fromkeys([*names, None]) if name in shown]


def _thumbnail(image: Image.Image, around: Sequence[float] | None = None) -> Thumbnail:
    """The whole picture, or a square of it that shows a box with its surroundings."""
    left, top, (width, height) = 0, 0, image.size
    if around:
        side = round(max(2 * (around[2] - around[0]), 2 * (around[3] - around[1]), _CROP_SIDE / 2))
        width, height = min(side, width), min(side, height)
        left = round(min(max((around[0] + around[2] - width) / 2, 0), image.width - width))
        top = round(min(max((around[1] + around[3] - height) / 2, 0), image.height - height))
    small = image.crop((left, top, left + width, top + height))
    small.thumbnail((_CROP_SIDE if around else _PICTURE_SIDE,) * 2, Image.Resampling.BILINEAR)
    for quality in (75, 50, 25, 10):
        small.save(jpeg := io.BytesIO(), "JPEG", quality=quality)
        if jpeg.tell() <= _JPEG_BYTES:
            break
    return Thumbnail(f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}", (left, top, width, height))
