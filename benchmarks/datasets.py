"""Times `dusknet check` on one set of labels as text, as Pascal VOC and as COCO.

    python benchmarks/datasets.py [PICTURES]

The pictures are tiny and hard-linked, so that the labels' share of the time is as large as it can be.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from dusknet.formats.annotations import Annotation, Box
from dusknet.formats.coco import coco_text
from dusknet.formats.voc import voc_text

NAMES = [f"class{index}" for index in range(20)]
SIDE, BOXES_EACH, LINKS_EACH = 64, 7, 1000


def write_sets(root: Path, count: int) -> None:
    draw, annotations = np.random.default_rng(0), []
    for format in ("text", "voc", "coco"):
        (root / format).mkdir()
    for number in range(count):
        if number % LINKS_EACH == 0:
            Image.fromarray(draw.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(source := root / f"{number}.jpg")
        for format in ("text", "voc", "coco"):
            (root / format / f"{number}.jpg").hardlink_to(source)
        rows = draw.integers(1, len(NAMES), (BOXES_EACH, 5)).tolist()
        lines = (f"{c} {(x + w / 2) / SIDE} {(y + h / 2) / SIDE} {w / SIDE} {h / SIDE}\n" for c, x, y, w, h in rows)
        (root / f"text/{number}.txt").write_text("".join(lines))
        boxes = [Box(NAMES[c], x, y, x + w, y + h) for c, x, y, w, h in rows]
        annotations.append(Annotation(f"{number}.jpg", (SIDE, SIDE), boxes))
        (root / f"voc/{number}.xml").write_text(voc_text(annotations[-1]))
    (root / "coco/instances.json").write_text(coco_text(NAMES, annotations))
    (root / "obj.data").write_text(f"train = text\nclasses = {len(NAMES)}\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_sets(Path(folder), int(sys.argv[1]) if sys.argv[1:] else 100_000)
        for data in ("obj.data", "voc", "coco"):
            start, before = time.perf_counter(), sum(os.times()[2:4])
            subprocess.run(
                [sys.executable, "-m", "dusknet", "check", data], cwd=folder, check=True, capture_output=True
            )
            print(f"{data:10} {time.perf_counter() - start:6.1f} s, {sum(os.times()[2:4]) - before:6.1f} s of CPU")


if __name__ == "__main__":
    main()
