"""YOLO text labels with a data.yaml, a list of names, or neither."""

import pytest

from dusknet import DusknetError, DusknetWarning
from dusknet.data.discovery import open_dataset

from sample_data import BOX, write, write_picture


def stems(path):
    data = open_dataset(path)
    return {split: "".join(picture.stem for picture in data.pictures(split)) for split in data.splits}


def test_a_missing_split_is_never_taken_from_another_folder():
    write_picture("set/images/a.jpg")
    write_picture("valid/images/b.jpg")
    write_picture("set/valid/images/c.jpg")
    write("set/data.yaml", "train: /old/set/images\nval: ../valid/images\ntest: ../test/images\nnc: 2")
    with pytest.warns(DusknetWarning, match=r"missing: 1, such as \.\./test/images"):
        assert stems("set") == {"train": "a", "valid": "c"}
    assert open_dataset("set").names() == ["0", "1"]


def test_the_training_pictures_are_no_validation_split():
    write_picture("pets/images/train/a.jpg")
    write("pets.yaml", "path: ../datasets/pets\ntrain: images/train\nval: images/train\ntest:\nnames: [a]")
    assert stems("pets.yaml") == {"train": "a"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: .\nnames: [a]\nkpt_shape: [17, 3]", "keypoints"),
        ("train: {a: b}\nnames: [a]", "train must be a path"),
        ("train: .\nnc: many", "add the classes"),
        ("train: [., gone]\nnc: 1", "gone does not exist"),
        ("names: [a]", "needs the keys train and names"),
    ],
)
def test_a_wrong_data_yaml_is_named(text, message):
    write_picture("a.jpg")
    with pytest.raises(DusknetError, match=rf"^data\.yaml: .*{message}"):
        open_dataset(write("data.yaml", text))


def test_lists_split_a_folder():
    for stem in "abc":
        write_picture(f"set/img/{stem}.jpg")
    write("set/classes.txt", "cat")
    write("set/test.txt", "img/b.jpg")
    assert stems("set") == {"train": "ac", "test": "b"}


def test_without_names_classes_are_numbers_and_unlabelled_folders_are_left_out():
    write_picture("set/images/a.jpg", None)
    write("set/labels/a.txt", "2" + BOX[1:])
    write_picture("set/to do/b.jpg", None)
    with pytest.warns(DusknetWarning):
        assert stems("set") == stems("set/images") == {"train": "a"}
    assert open_dataset("set").names() == ["0", "1", "2"]


def test_lists_of_names_must_agree():
    for split, names in {"train": "cat\ndog", "valid": "cat"}.items():
        write_picture(f"set/{split}/a.jpg")
        write(f"set/{split}/classes.txt", names)
    assert open_dataset("set").names() == ["cat", "dog"]
    write("set/valid/classes.txt", "dog\ncat")
    with pytest.raises(DusknetError, match="list different classes"):
        open_dataset("set")
