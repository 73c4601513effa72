"""Measures what `eval --report` costs for 5,000 pictures of 80 classes: processor time on one thread, and size.

python benchmarks/report.py [FILE.html]

The pictures are links to the 80 of the shared COCO sample, and the model is yolo-fastest-1.1.
"""

import itertools
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import dusknet
from dusknet.evaluation import scoring
from dusknet.evaluation.mistakes import Diagnosis

from timing import SHARED

PICTURES, COCO = 5000, SHARED.resolve() / "data" / "coco80"


def timed(function, seconds):
    def call(*arguments):
        start = time.thread_time()
        result = function(*arguments)
        seconds.append(time.thread_time() - start)
        return result

    return call


def main():
    model, analysis, page = dusknet.load(weights=SHARED / "models" / "yolo-fastest-1.1.weights", threads=1), [], []
    with tempfile.TemporaryDirectory() as folder:
        for number, picture in zip(range(PICTURES), itertools.cycle(sorted(COCO.glob("images/*.jpg")))):
            Path(folder, f"{number}.jpg").symlink_to(picture)
            Path(folder, f"{number}.txt").symlink_to(COCO / "labels" / f"{picture.stem}.txt")
        (data := Path(folder, "coco.data")).write_text(f"valid = {folder}\nnames = {COCO / 'coco.names'}\n")
        with (
            patch.object(Diagnosis, "of", timed(Diagnosis.of, analysis)),
            patch.object(scoring, "analyse_detector", timed(scoring.analyse_detector, analysis)),
        ):
            start = time.process_time()
            scores = dusknet.evaluate(model, data)
            plain = time.process_time() - start - sum(analysis)
        timed(scores.save_report, page)(path := Path(sys.argv[1] if sys.argv[1:] else Path(folder, "report.html")))
        print(f"{scores}: {plain:.1f} s for the scores, and a page of {path.stat().st_size / 1e6:.1f} MB")
    for name, seconds in {"Finding the mistakes": sum(analysis), "Writing the page": sum(page)}.items():
        print(f"{name} adds {seconds:.1f} s, or {seconds / plain:.0%}")


if __name__ == "__main__":
    main()
