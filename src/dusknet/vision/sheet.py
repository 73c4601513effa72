"""Several pictures with their labels, on one sheet."""

import math
from collections.abc import Sequence

from PIL import Image, ImageOps

from dusknet.graph.ops import Array
from dusknet.vision.boxes import corners
from dusknet.vision.drawing import caption_mask, colour_of, draw_boxes
from dusknet.vision.pictures import Pixels, to_pillow

_SIDE, _GAP, _TITLE_SIZE = 384, 4, 14


def contact_sheet(
    samples: Sequence[tuple[Pixels, Array]], names: Sequence[str], titles: Sequence[str] = ()
) -> Image.Image:
    """A grid of pictures with their labels drawn. Each has its title above it, if there are titles.

    A label is a row of class, centre x, centre y, width and height.
    """
    cells = [ImageOps.contain(to_pillow(pixels).convert("RGB"), (_SIDE, _SIDE)) for pixels, _ in samples]
    width, height = (max(sides) + _GAP for sides in zip(*(cell.size for cell in cells), strict=True))
    heading = 3 * _TITLE_SIZE // 2 if titles else 0
    height += heading
    across = math.ceil(math.sqrt(len(cells)))
    sheet = Image.new("RGB", (width * across, height * math.ceil(len(cells) / across)), "white")
    for index, (cell, (_, labels)) in enumerate(zip(cells, samples, strict=True)):
        class_ids = labels[:, 0].astype(int)
        boxes = corners(labels[:, 1:]) * (cell.size * 2)
        draw_boxes(cell, boxes, [colour_of(i) for i in class_ids], [names[i] for i in class_ids])
        left, top = index % across * width + _GAP // 2, index // across * height + _GAP // 2
        sheet.paste(cell, (left, top + heading))
        if titles:  # a long title keeps its end, where the names of a series differ
            text = caption_mask(titles[index], _TITLE_SIZE, None)
            sheet.paste("black", (left, top), text.crop((max(0, text.width - width + _GAP), 0, *text.size)))
    return sheet
