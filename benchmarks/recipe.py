"""Runs `dusknet train FOLDER` on three public datasets, and prints the held-out scores and the minutes.

python benchmarks/recipe.py BCCD RACCOON CARDS [--seeds 0 1] [--darknet PROGRAM] [--ultralytics SECONDS]

The folders are `BCCD` of github.com/Shenggan/BCCD_Dataset, the one with `images` and `annotations` of
github.com/datitran/raccoon_dataset, and `images` of
github.com/EdjeElectronics/TensorFlow-Object-Detection-API-Tutorial-Train-Multiple-Objects-Windows-10.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dusknet
from dusknet.data.discovery import open_dataset
from dusknet.inference.loading import find_files
from dusknet.utils.cores import default_threads

from timing import machine, print_table


def with_test_split(raccoon, folder):
    """Raccoon has no splits. This copy holds out every fourth picture by name, from the first."""
    for index, picture in enumerate(sorted((raccoon / "images").glob("*.jpg"))):
        (split := folder / ("train" if index % 4 else "test")).mkdir(parents=True, exist_ok=True)
        for file in (picture, raccoon / "annotations" / f"{picture.stem}.xml"):
            shutil.copy(file, split)
    return folder


def command(*words):
    subprocess.run([sys.executable, "-m", "dusknet", *map(str, words)], stdout=sys.stderr, check=True)


def darknet_score(program, data, run):
    """The C program's mAP50 on the test split."""
    command("convert", data, copy := run / "darknet", "--to", "darknet")
    cfg, weights, names = find_files(run, None)
    pictures = open_dataset(copy).pictures("test")
    (run / "test.list").write_text("".join(f"{picture}\n" for picture in pictures))
    classes = len(names.read_text().splitlines())
    (run / "test.data").write_text(f"classes={classes}\nvalid={run / 'test.list'}\nnames={names}\n")
    words = [program.resolve(), "detector", "map", run / "test.data", cfg, weights]
    output = subprocess.run(words, cwd=run, capture_output=True, text=True, check=True).stdout
    return float(re.search(r"\(mAP@0\.50\) = ([0-9.]+)", output)[1])


def measure(name, data, arguments, scratch):
    """A dataset's row of the table."""
    scores, gaps, seconds = [], [], []
    for seed in arguments.seeds:
        start, run = time.perf_counter(), scratch / f"{name}-{seed}"
        command("train", data, "--seed", seed, "--backup", run)
        seconds.append(time.perf_counter() - start)
        scores.append(dusknet.evaluate(model := dusknet.load(run), data, split="test").map50)
        if arguments.darknet and not gaps:
            gaps.append(abs(darknet_score(arguments.darknet, data, run) - scores[-1]))
    pictures, each = len(open_dataset(data).pictures("train")), ", ".join(f"{score:.3f}" for score in scores)
    row = [name, pictures, "{}x{}".format(*model.size), f"**{statistics.mean(scores):.3f}** ({each})"]
    row.append(f"{max(seconds) / 60:.1f}")
    row += [f"{arguments.ultralytics * pictures / max(seconds):.0f}x"] if arguments.ultralytics else []
    return row + [f"{100 * gap:.2f}" for gap in gaps]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("bccd", "raccoon", "cards"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--darknet", type=Path, help="the C program, to score the first seed's model too")
    parser.add_argument("--ultralytics", type=float, help="its default's seconds for each picture of a set")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        raccoon = with_test_split(arguments.raccoon, scratch / "raccoon")
        sets = {"BCCD": arguments.bccd, "raccoon": raccoon, "cards": arguments.cards}
        rows = [measure(name, data, arguments, scratch) for name, data in sets.items()]
    headings = ["Set", "Training pictures", "Input", "Held-out mAP50", "Minutes"]
    headings += ["Sooner than Ultralytics"] * bool(arguments.ultralytics)
    headings += ["C differs by, points"] * bool(arguments.darknet)
    print(f"{machine(default_threads())}; the slowest seed's time\n")
    print_table(headings, rows)


if __name__ == "__main__":
    main()
