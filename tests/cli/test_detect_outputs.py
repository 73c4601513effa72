"""The tables, datasets, crops and blurred copies of `dusknet detect`."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from videos import playable_frames, visible_files, write_clip

import dusknet
from dusknet.data.discovery import open_dataset
from dusknet.vision.boxes import corners
from dusknet.vision.pictures import read_picture

from support import photo


@pytest.fixture
def detect(run):
    Path("net.names").write_text("猫\n../dog\n", encoding="utf-8")
    return lambda line, expect=0: run(f"detect {line} --weights net.weights", expect)


@pytest.mark.parametrize("format", ["yolo", "voc", "coco"])
def test_labels_come_back_without_a_warning_within_half_a_pixel(run, detect, format):
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(photo(seed=2)).save("turned.jpg", exif=exif)
    write_clip("v.mp4", range(5))
    sources = ["a.png", "turned.jpg", "v.mp4"]
    assert "to be reviewed" in detect(f"{' '.join(sources)} --labels {format} --every 3 --crops").out
    assert "warning" not in "".join(run("check prelabels"))
    samples = sorted(open_dataset("prelabels").detector_samples("train", 2), key=lambda sample: sample.path)
    assert [sample.path.name for sample in samples] == ["a.png", "turned.jpg", "v-000001.jpg", "v-000004.jpg"]
    for sample, frame in zip(samples, dusknet.load("net.weights").stream(sources, every=3), strict=True):
        found = frame.detections[(frame.detections.xywh[:, 2:] >= 1).all(1)]
        assert read_picture(sample.path, exif=False).shape == frame.image.shape
        assert sample.labels[:, 0].tolist() == found.class_id.tolist()
        assert abs(corners(sample.labels[:, 1:]) * (found.size * 2) - found.xyxy).max() < 0.5
    if format == "coco":
        assert len(COCO("prelabels/annotations/instances_train.json").anns) == sum(len(s.labels) for s in samples)


def test_labels_never_replace_any_and_keep_only_the_chosen_classes(detect):
    detect("a.png --labels yolo")
    assert "not an empty folder" in detect("b.png --labels yolo --out prelabels", expect=1).err
    detect("b.png --labels yolo --classes 1")
    assert open_dataset("prelabels-2").names() == ["../dog"]
    assert {line[0] for line in Path("prelabels-2/labels/train/b.txt").read_text().splitlines()} == {"0"}


def test_csv_json_and_crops_hold_the_same_boxes(detect):
    Path("t.json").write_text('{"thresholds": {"../dog": 0.3}}')
    detect("a.png --threshold t.json --agnostic-nms --csv r.csv --json r.json --crops")
    found = dusknet.load("net.weights").detect("a.png", {"../dog": 0.3}, agnostic_nms=True)
    (result,) = json.loads(Path("r.json").read_text())
    rows = list(csv.DictReader(Path("r.csv").read_text("utf-8").splitlines()))
    assert (result["width"], result["height"]) == (80, 60)
    for boxes in ([each["box"] for each in result["objects"]], rows):
        edges = [[float(box[key]) for key in ("left", "top", "right", "bottom")] for box in boxes]
        assert abs(edges - found.xyxy).max() < 0.01
    crops = [f"crops/{label.strip('./')}/a-{row}.jpg" for row, label in enumerate(found.labels, 1)]
    assert visible_files("predictions") == sorted(crops)
    assert [Image.open(f"predictions/{name}").size for name in crops] == [crop.size for crop in found.crops()]


def test_a_table_replaces_only_an_earlier_one(detect):
    for name in ("a.png", "b.png"):
        assert not detect(f"{name} --csv r.csv").err
    detect("gone.png --csv r.csv", expect=1)
    assert Path("r.csv").read_text("utf-8") == detect("b.png --csv -").out
    assert "not an unchanged output" in detect("a.png --csv net.names", expect=1).err
    assert not list(Path().glob("*partial*"))


def test_every_nth_frame_keeps_its_number(detect):
    write_clip("v.mp4", range(10))
    detect("v.mp4 --every 4 --json r.json --out out")
    assert [result["frame_id"] for result in json.loads(Path("r.json").read_text())] == [1, 5, 9]
    assert len(playable_frames("out/v.mp4")) == 3


def test_nothing_that_a_blurring_run_saves_is_sharp(detect):
    found = dusknet.load("net.weights").detect("a.png")
    blurred = np.asarray(found.blur(), int)
    detect("a.png --blur --crops --out out")
    detect("a.png --blur --labels voc")
    assert np.array_equal(Image.open("out/a.png"), blurred)
    (copy,) = Path("prelabels/JPEGImages").iterdir()
    assert abs(read_picture(copy) - blurred).mean() < abs(photo() - blurred).mean() / 4
    (crop,) = (read_picture(path).astype(int) for path in Path("out/crops").glob("*/a-1.jpg"))
    assert abs(crop - found.crops(blurred.astype(np.uint8))[0]).mean() < abs(crop - found.crops()[0]).mean() / 4


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--wrong", "--wrong; see dusknet detect --help"),
        ("--model=", "--model: it is empty"),
        ("--threshold=0,5", "neither a number"),
    ],
)
def test_a_usage_error_names_its_cause(detect, capsys, word, message):
    with pytest.raises(SystemExit):
        detect(f"a.png {word}")
    assert message in capsys.readouterr().err
