"""dusknet convert."""

from pathlib import Path

import pytest
from pycocotools.coco import COCO

from dusknet import cli
from dusknet.data.discovery import open_dataset

from sample_data import data_file, write, write_picture
from sample_exports import NAMES, expected, exported, read_back, roboflow_darknet, voc

FORMATS = ["darknet", "yolo", "voc", "coco"]


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_boxes_classes_and_splits_outlast_every_format(capsys):
    source = exported(roboflow_darknet)
    for format in FORMATS:
        assert cli.run(["convert", str(source), format, "--to", format]) == cli.run(["check", format]) == 0
        assert (read_back(source := format), open_dataset(format).names()) == (expected(), NAMES)
    assert "warning" not in "".join(capsys.readouterr())
    stored = COCO("coco/annotations/instances_val.json")
    (entry,) = stored.anns.values()
    assert (stored.cats[entry["category_id"]]["name"], entry["bbox"]) == ("dog & pup", [11, 12, 22, 32])


@pytest.mark.parametrize("format", FORMATS)
def test_pictures_of_one_name_are_all_kept(format):
    for class_id, name in enumerate(["x/a.jpg", "y/A.png", "y/a-2.jpg"]):
        write_picture(f"set/{name}", f"{class_id} 0.5 0.5 0.5 0.5")
    data_file(train="set", classes=3)
    assert cli.run(["convert", "obj.data", "out", "--to", format]) == 0
    assert sorted(rows[0][0] for rows in read_back("out").values()) == ["0", "1", "2"]


@pytest.mark.parametrize("format", FORMATS)
def test_difficult_objects_are_kept_or_their_loss_is_said(format, capsys):
    for stem, difficult in ("a0", "b1"):
        write_picture(f"set/{stem}.jpg", None)
        write(f"set/{stem}.xml", voc([(0, 1, 1, 9, 9)], extra=f"<difficult>{difficult}</difficult>"))
    assert cli.run(["convert", "set", "out", "--to", format]) == 0
    sample = open_dataset("out").detector_samples("train", 1)[1]
    assert (len(sample.labels), len(sample.difficult)) == (0, "left out" not in capsys.readouterr().err)


def test_nothing_is_replaced_or_left_half_written(capsys):
    write("out/mine.txt", "mine")
    assert cli.run(["convert", str(exported(roboflow_darknet)), "out", "--to", "voc"]) == 1
    assert "not an empty folder" in capsys.readouterr().err
    write("export/test/e.jpg", "damaged")
    assert cli.run(["convert", "export", "new", "--to", "voc"]) == 1
    assert [*Path("out").iterdir(), *Path().glob("new")] == [Path("out/mine.txt")]
