"""Labels, how they are found, and the anchors that they give."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dusknet import DusknetError, cli
from dusknet.data.adapt import adapt
from dusknet.data.anchors import find_anchors
from dusknet.data.datasets import Boxed, DataFile
from dusknet.formats.labels import read_labels

from support import SHARED, architecture, needs_shared


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.25 0.125 1",
        "\ufeff\r\n 1\t.5  2.5e-1 0.125 1.0 \r\n\r\n",
        "1 0,5 0,25 0,125 1",
        "1,0.5,0.25,0.125,1",
        "1, 0.5, 0.25, 0.125, 1",
        "1;0,5;0,25;0,125;1\n;;;;",
        "1.0 0.5 0.25 0.125 1 0.93",
    ],
)
def test_labels_as_tools_write_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "a.txt", 2).tolist() == [[1, 0.5, 0.25, 0.125, 1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 0.5 0.5 0.1", "expected class"),
        ("dog 0.5 0.5 0.1 0.1", "expected class"),
        ("1 nan 0.5 0.1 0.1", "expected class"),
        ("1,0,5,0,5,0,1,0,1", "expected class"),
        ("0.5 0.5 0.1 0.1 1", "comes first"),
        ("2 0.5 0.5 0.1 0.1", "count from 0"),
        ("1 320 200 40 50", "divide pixels"),
        ("1 0.5 0.5 -0.1 0.1", "outside"),
    ],
)
def test_wrong_labels_are_named_with_their_line(tmp_path, row, message):
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.1 0.1\n{row}\n")
    with pytest.raises(DusknetError, match=rf"a\.txt:2: .*{message}"):
        read_labels(tmp_path / "a.txt", 2)


def data_of(folder, pictures, labels=()):
    for name in (*pictures, *labels):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{len(name) % 7} 0.5 0.5 0.2 0.2")
    (folder / "list").write_text("\n".join(pictures))
    (folder / "set.data").write_text("train = list")
    return DataFile(folder / "set.data")


def test_labels_are_found_by_whole_path_components(tmp_path):
    pictures = ["my images/a.b.JPG", "images/x/images/train/b.png", "VOC/JPEGImages/c.webp", "images/background.jpg"]
    labels = ["my images/a.b.txt", "images/x/labels/train/b.txt", "VOC/labels/c.txt"]
    with pytest.warns(UserWarning, match=r"background: 1, such as .*background\.jpg"):
        samples = data_of(tmp_path, pictures, labels).boxed("train", 7)
    assert [sample.labels[:, 0].tolist() for sample in samples] == [*([len(name) % 7] for name in labels), []]


def test_missing_pictures_and_a_set_without_labels_are_errors(tmp_path):
    data = data_of(tmp_path, ["a.jpg", "b.jpg"])
    with pytest.raises(DusknetError, match=r"set\.data:1: no picture has any label.*a\.txt"):
        data.boxed("train", 1)
    (tmp_path / "b.jpg").unlink()
    with pytest.raises(DusknetError, match=r"b\.jpg does not exist"):
        data.boxed("train", 1)


def test_classes_are_found_by_whole_words(tmp_path):
    names = ["rain", "cat", "dog", "person", "noperson", "hot dog"]
    pictures = [
        "train/05_rain.jpg",
        "classification/dog/1.jpg",
        "1_noperson.jpg",
        "dog/cat_toy.jpg",
        "3-hot dog.png",
        "cat/indoors/1.jpg",
    ]
    assert [sample.class_id for sample in data_of(tmp_path, pictures).classed("train", names)] == [0, 2, 4, 2, 5, 1]
    for picture, message in (("cat_and_dog.jpg", "cat and dog"), ("train/catalogue.jpg", "is a class")):
        with pytest.raises(DusknetError, match=message):
            data_of(tmp_path, [picture]).classed("train", names)


def test_anchors_find_the_clusters(tmp_path):
    random, sizes = np.random.default_rng(0), np.array([[10, 20], [60, 30], [90, 150]])
    boxes = np.repeat(sizes, 100, 0) * random.uniform(0.98, 1.02, (300, 2)) / 200
    Image.new("L", (100, 50)).save(tmp_path / "wide.png")
    samples = [Boxed(tmp_path / "wide.png", np.pad(boxes, ((0, 0), (3, 0))))]
    assert find_anchors(samples, 3, (200, 200)).text() == "10,20, 60,30, 90,150"
    assert find_anchors(samples, 3, (200, 200), letterbox=True).text() == "10,10, 60,15, 90,75"
    with pytest.raises(DusknetError, match="there are 300"):
        find_anchors(samples, 301, (200, 200))


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolov2-tiny", "Gaussian_yolov3_BDD", "yolov1-tiny-yolo", "darknet19"])
def test_stock_cfgs_are_templates(tmp_path, name):
    stock = SHARED / "cfg" / f"{name}.cfg"
    (tmp_path / "new.cfg").write_text(adapt(architecture(stock), DataFile(SHARED / "data/bccd/bccd.data")))
    described = architecture(tmp_path / "new.cfg")
    described.build()
    assert (described.classes, described.setting(None, "steps")) == (3, (4800, 5400))
    assert described.setting(None, "batch") > 1
    if name == "yolov2-tiny":
        assert max(described.layers[-1].anchors) < 13


@needs_shared
def test_anchors_command(capsys):
    data = SHARED / "data" / "bccd"
    assert cli.run(["anchors", str(data / "bccd.data"), "--cfg", str(Path(data, "bccd-tiny.cfg"))]) == 0
    anchors, note = capsys.readouterr().out.splitlines()
    assert anchors.count(",") == 11
    assert float(note.split()[-1].rstrip(".")) > 0.8
