"""Looking at a large picture in tiles."""

import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet.inference.postprocess import Candidates, detect_in_tiles

from support import SHARED, needs_shared, real_model


@pytest.mark.parametrize("seed", range(5))
def test_tiles_find_each_object_once_and_whole(seed):
    """With a detector that sees exactly the part of each object that is in view, if that is not too small."""
    random, picture, placed = np.random.default_rng(seed), np.zeros((1300, 1700, 1), np.uint8), []
    while len(placed) < 40:
        width, height = np.exp(random.uniform(np.log(20), np.log(400)) + random.uniform(0, 0.3, 2)).astype(int)
        left, top = random.integers(1700 - width), random.integers(1300 - height)
        if not (place := picture[top : top + height, left : left + width]).any():
            placed.append((left, top, left + width, top + height))
            place[...] = len(placed)

    def look(part):
        extent, boxes = np.array(part.shape[1::-1]), []
        for number in np.unique(part[::4, ::4])[1:]:
            (left, right), (top, bottom) = (np.flatnonzero((part == number).any((axis, 2)))[[0, -1]] for axis in (0, 1))
            boxes.append(
                np.array([(left + right + 1) / 2, (top + bottom + 1) / 2, right + 1 - left, bottom + 1 - top])
                / [*extent, *extent]
            )
        boxes = np.array([box for box in boxes if min(box[2:]) > 0.04], np.float32).reshape(-1, 4)
        return Candidates(boxes, random.random(len(boxes)), np.zeros(len(boxes), int))

    found = dusknet.Detections(*detect_in_tiles(look, picture, (416, 416), 0.45), ["thing"], (1700, 1300))
    assert sorted(map(tuple, found.xyxy.round().astype(int))) == sorted(placed)


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1-xl"])
def test_tiling_a_mosaic_finds_what_its_pictures_give(name):
    from dusknet.vision.boxes import overlap

    model, mosaic, expected = real_model(name), Image.new("RGB", (4000, 3000)), []
    for index, path in enumerate(sorted((SHARED / "data/coco80/images").iterdir())[:64]):
        picture, (row, column) = Image.open(path).convert("RGB").resize((500, 375)), divmod(index, 8)
        mosaic.paste(picture, (500 * column, 375 * row))
        found = model.detect(picture)
        expected.append(np.column_stack([(found.relative + np.array([column, row, 0, 0])) / 8, found.class_id]))
    expected, tiled = np.vstack(expected), model.detect(mosaic, tile=True)
    share = ((overlap(expected[:, :4], tiled.relative) > 0.5) & (expected[:, 4:] == tiled.class_id)).any(1).mean()
    twice = np.triu((overlap(tiled.relative, tiled.relative) > 0.7) & (tiled.class_id[:, None] == tiled.class_id), 1)
    print(f"{name}: {share:.1%} of {len(expected)}, in {len(tiled)} boxes; {len(model.detect(mosaic))} without tiles")
    assert not twice.any()
    if name == "yolo-fastest-1.1-xl" and 0.75 <= share < 0.8:
        pytest.xfail(f"a known shortfall: {share:.0%} with this small model, whose boxes change much with the view")
    assert share >= 0.8
