"""Opening whatever a labelling tool exports."""

import random
import re
import shlex
import shutil
import warnings
from contextlib import suppress
from pathlib import Path

import pytest

from dusknet import DusknetError, cli
from dusknet.data.discovery import open_dataset

import sample_exports as tools
from sample_data import write, write_picture
from sample_exports import NAMES, WITH_SPLITS, WITHOUT_SPLITS, expected, exported, read_back

pytestmark = pytest.mark.filterwarnings("error::dusknet.DusknetWarning")


@pytest.mark.parametrize("tool", WITH_SPLITS + WITHOUT_SPLITS)
def test_every_format_gives_the_same_boxes(tool, monkeypatch):
    monkeypatch.setenv("DUSKNET_CACHE", "cache")
    folder, boxes = exported(tool), expected(None if tool in WITH_SPLITS else "train")
    assert open_dataset(folder).names() == NAMES
    assert read_back(folder) == read_back(shutil.make_archive("zipped", "zip", base_dir=folder)) == boxes
    monkeypatch.chdir(folder)
    assert read_back(".") == boxes


@pytest.mark.parametrize(
    ("tool", "file", "split"),
    [
        (tools.roboflow_yolo, "data.yaml", None),
        (tools.cvat_images, "annotations.xml", None),
        (tools.microsoft_coco, "annotations/instances_valid2017.json", "valid"),
    ],
)
def test_one_file_stands_for_its_pictures(tool, file, split):
    assert read_back(exported(tool) / file) == {
        key: rows for key, rows in expected().items() if split in (None, key[0])
    }


@pytest.mark.parametrize("tool", [tools.cvat_yolo, tools.cvat_ultralytics])
def test_the_working_folder_never_stands_in_for_an_export(tool):
    write("data/obj.names", "x\ny\nz")
    write("data/train.txt", str(write_picture("data/obj_train_data/a.jpg")))
    write_picture("data/images/train/a.jpg")
    assert read_back(exported(tool)) == expected()


@pytest.mark.parametrize("second", [tools.roboflow_coco, tools.roboflow_darknet])
def test_two_readings_are_both_named_and_each_can_be_chosen(second):
    second(folder := exported(tools.roboflow_voc, "my set"))
    with pytest.raises(DusknetError, match=r"it can be read as \w+ \(.*\) or as \w+ \(.*\)") as raised:
        open_dataset(folder)
    first, _, other = shlex.split(re.search("give (.*) in its place", str(raised.value))[1])
    assert read_back(first) == read_back(other) == expected()
    assert open_dataset(first).format != open_dataset(other).format
    assert open_dataset(first).name == "my set"


def test_outputs_inside_the_dataset_are_not_part_of_it():
    folder = exported(tools.label_studio_yolo)
    assert cli.run(["check", "export", "--sheet", "export/check.jpg"]) == 0 and (folder / "check.jpg").exists()
    write_picture(folder / "runs/a/a_batch.jpg", None)
    write(folder / "runs/a/a.names", "other")
    assert read_back(folder) == expected("train")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no labelled pictures were found in it; dusknet reads a .data file"),
        ({"a.json": '{\n"images": ['}, r"a\.json:2: this is not JSON"),
        ({"a.xml": "<annotation>\n<object>"}, r"a\.xml:2: this is not XML"),
        ({"data.yaml": "names: [a]\ntrain: gone"}, "none of the folders or lists that it names exists"),
        ({"b.xml": tools.voc([(0, 1, 1, 5, 5)])}, "none of the pictures that its labels name"),
        ({"a.xml": tools.voc([])}, "have no boxes"),
    ],
)
def test_a_folder_that_is_no_dataset_says_why(files, message):
    write_picture("set/a.jpg", None)
    for name, text in files.items():
        write(f"set/{name}", text)
    with pytest.raises(DusknetError, match=message):
        open_dataset("set")


@pytest.mark.parametrize("tool", WITH_SPLITS + WITHOUT_SPLITS)
def test_any_damage_gives_boxes_in_range_or_an_error(tool):
    warnings.simplefilter("ignore")
    draw, folder = random.Random(0), exported(tool)
    files = sorted(file for file in Path(folder).rglob("*") if file.suffix in (".xml", ".json", ".yaml", ".data"))
    words = ["null", "[]", "{}", '""', "-1", "1e999", "NaN", "true", "[[1]]", '"x"', "", "0"]
    for file in draw.choices(files, k=40) if files else ():
        text = file.read_text("utf-8")
        start, end = draw.choice([found.span() for found in re.finditer(r'"[^"]*"|\[[^][]*\]|[\w.]+', text)])
        write(file, text[:start] + draw.choice(words) + text[end:])
        with suppress(DusknetError):
            assert all(-1 < edge < 81 for rows in read_back(folder).values() for row in rows for edge in row[1:])
        write(file, text)
