"""A tiny dataset and a tiny network, for tests of whole training runs."""

import csv
import random
from pathlib import Path

from PIL import Image, ImageDraw

from dusknet.training.loop import Training
from dusknet.training.options import Options
from dusknet.zoo import Files

from support import write_cfg, write_model

COLOURS = [(230, 30, 30), (30, 30, 230)]
CONV = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=leaky"
BODY = f"{CONV} stride=2 {CONV} stride=2 {CONV} stride=2 [dropout] probability=0.02 {CONV}"
YOLO = "[conv] filters=7 activation=linear [yolo] classes=2 anchors=16,16 jitter=0.1"
CLASSIFIER = "[avgpool] [conv] filters=2 activation=linear [softmax]"
RECIPE = "batch=8 subdivisions=2 learning_rate=0.01 burn_in=10 policy=poly power=1 exposure=1.2"


def write_data():
    """Pictures of a red or a blue rectangle, which serve detectors and classifiers alike."""
    rng = random.Random(0)
    for number in range(60):
        class_id, part = number % 2, "valid" if number < 12 else "train"
        path = Path("images", part, f"{number}_{['red', 'blue'][class_id]}.png")
        label = Path("labels", part, path.stem + ".txt")
        left, top, width, height = rng.randint(8, 30), rng.randint(2, 22), rng.randint(12, 22), rng.randint(12, 22)
        picture = Image.new("RGB", (64, 48), (90, 140, 90))
        ImageDraw.Draw(picture).rectangle((left, top, left + width - 1, top + height - 1), COLOURS[class_id])
        for file in (path, label):
            file.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)
        label.write_text(f"{class_id} {(left + width / 2) / 64} {(top + height / 2) / 48} {width / 64} {height / 48}\n")
    Path("set.names").write_text("red\nblue\n")
    Path("set.data").write_text("classes=2\ntrain=images/train\nvalid=images/valid\nnames=set.names\nsavelast=5\n")
    return Path("set.data")


def write_pretrained(folder):
    folder.mkdir()
    head = "[conv] filters=20 activation=linear [yolo] classes=5 num=2 anchors=8,8,20,20 max=1"
    return Files(*write_model(folder, f"{BODY} {head}", width=64, height=64, net="batch=64 mosaic=1 steps=5"))


def cfg_for(iterations, head=YOLO, net=""):
    return write_cfg(".", f"{BODY} {head}", 64, 48, net=f"{net} {RECIPE} max_batches={iterations}")


def training(data, cfg, **options):
    return Training(data, cfg, Options(**{"seed": 1, "threads": 1, "device": "cpu"} | options))


def train_until(iteration, run):
    """Stops the run as Ctrl-C during that iteration does."""
    for progress in run:
        if progress.iteration == iteration - 1:
            run.stop()


def files_of(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.weights")}


def losses_in(folder):
    return [row[:4] for row in csv.reader(Path(folder, "net_metrics.csv").read_text().splitlines())]
