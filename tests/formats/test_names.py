"""Class names from .names, YAML and .data files."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.errors import DusknetWarning
from dusknet.formats.names import read_names

from sample_data import write


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_names_in_another_encoding():
    (path := Path("a.names")).write_bytes("dog\n汽车\n".encode("gbk"))
    with pytest.raises(DusknetError, match=r"a\.names:2: .*--encoding"):
        read_names(path, 2)
    assert read_names(path, 2, "gbk") == ["dog", "汽车"]


def test_names_must_be_as_many_as_the_classes():
    path = write("a.names", "a\n\nc\n\n")
    assert read_names(path, 2) == ["a", "c"]
    assert read_names(path, 3) == ["a", "1", "c"]
    with pytest.raises(DusknetError, match="2 names for a network of 80 classes"):
        read_names(path, 80)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "train: ../train/images\nnc: 3\nnames: ['no', 007, 猫]\nroboflow:\n  version: 1\n"),
        ("data.yaml", "\ufeffnames:\r\n  - no\r\n  - 007 # a spy\r\n  - 猫\r\n"),
        ("data.YML", "path: C:\\sets\nnames:\n  2: 猫\n  0: no\n  '1': 007\n"),
        ("classes.json", '["no", "007", "猫"]'),
        ("classes.json", '{"0": "no", "1": "007", "2": "猫"}'),
    ],
)
def test_yaml_names_stay_text(name, text):
    assert read_names(write(name, text), None) == ["no", "007", "猫"]
    assert read_names(write("obj.data", f"names={name}"), 3) == ["no", "007", "猫"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("data.yaml", "train: a\nnc: 2\n", "must be a list"),
        ("data.yaml", "names:\n  1: cat\n  2: dog\n", "map 0, 1, 2"),
        ("data.yaml", "names: [[cat]]", "must be a list"),
        ("data.yaml", "", "must be a list"),
        ("data.yaml", "names: []", "no names"),
        ("data.yaml", "nc: 1\nnames:\n\t- cat\n", r"data\.yaml:3: this is not YAML"),
        ("data.yaml", "[" * 5000, "not YAML"),
        ("map.pbtxt", "item {\n id: 1\n}", "not a list of class names"),
        ("obj.names", "\n \n", "no names"),
        ("obj.data", "names=\n", "add a line names"),
    ],
    ids=range(10),
)
def test_a_file_without_names_is_refused(name, text, message):
    with pytest.raises(DusknetError, match=message):
        read_names(write(name, text), None)


def test_an_empty_yaml_name_keeps_its_place():
    assert read_names(write("data.yaml", "names:\n  0:\n  1: dog\n"), None) == ["0", "dog"]


def test_yaml_tags_make_no_objects():
    assert read_names(write("data.yaml", "names: !!python/object/apply:list [cat]"), 1) == ["cat"]


def test_a_classifiers_list_may_go_on_past_its_classes():
    write("all.list", "cat\ndog\nrock\n")
    with pytest.warns(DusknetWarning, match="first 2 of these 3"):
        assert read_names(write("a.data", "classes=2\nlabels=all.list"), 2) == ["cat", "dog"]
    assert read_names(Path("a.data"), 3) == ["cat", "dog", "rock"]
    with pytest.raises(DusknetError, match="3 names"):
        read_names(write("detector.data", "classes=2\nnames=all.list"), 2)
