"""A classifier's folder for each class."""

import pytest

from dusknet import DusknetError
from dusknet.data.discovery import open_dataset

from sample_data import write_picture


@pytest.mark.parametrize(
    ("paths", "classes"),
    [
        (["car/a", "train/old/b"], {"train": ["car", "train"]}),
        (["train/car/a", "train/train/b", "val/train/c"], {"train": ["car", "train"], "valid": ["train"]}),
    ],
)
def test_a_folder_is_a_class_even_if_it_is_called_train(paths, classes):
    for path in paths:
        write_picture(f"set/{path}.jpg", None)
    data = open_dataset("set")
    names = data.names()
    assert {split: [names[c] for _, c in data.classifier_samples(split, names)] for split in data.splits} == classes
    with pytest.raises(DusknetError, match="for a classifier"):
        data.detector_samples("train", 2)
    with pytest.raises(DusknetError, match="no test split"):
        data.pictures("test")


@pytest.mark.parametrize("paths", [["train/a", "test/b"], ["train/images/a", "valid/images/b"]])
def test_splits_without_labels_are_not_classes(paths):
    for path in paths:
        write_picture(f"set/{path}.jpg", None)
    with pytest.raises(DusknetError, match="no labelled pictures"):
        open_dataset("set")
