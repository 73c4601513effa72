"""The CPU time that each option of `detect` adds on one thread, apart from encoding pictures.

python benchmarks/detect_options.py WEIGHTS VIDEO
"""

import itertools
import statistics
import sys
import tempfile
import time
from pathlib import Path

import dusknet

FRAMES, CLASSES = slice(190, 230), [0, 1]


def main(weights, video):
    model = dusknet.load(weights, threads=1)
    frames = list(itertools.islice(model.stream(video), FRAMES.start, FRAMES.stop))
    with tempfile.TemporaryDirectory() as folder, dusknet.CsvWriter(Path(folder, "boxes.csv")) as table:
        cases = {
            "plain": ({}, id),
            "--threshold FILE": ({"threshold": {model.names[0]: 0.5}}, id),
            "--classes": ({"classes": CLASSES}, id),
            "--agnostic-nms": ({"agnostic_nms": True}, id),
            "--track": ({"track": True}, id),
            "--csv": ({}, table.add),
            "--crops": ({}, lambda frame: frame.detections.crops()),
            "--blur": ({}, dusknet.Frame.blurred),
        }
        seconds = {name: [] for name in cases}
        for _, (name, (keywords, use)) in itertools.product(range(3), cases.items()):
            start = time.process_time()
            for frame in model.stream([each.image for each in frames], **keywords):
                use(frame)
            seconds[name].append((time.process_time() - start) / len(frames))
    for name, times in seconds.items():
        ratio = statistics.median(own / plain for own, plain in zip(times, seconds["plain"], strict=True))
        print(f"{name:18}{1000 * statistics.median(times):6.2f} ms a frame {ratio - 1:+7.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
