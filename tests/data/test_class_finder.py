"""The class of a classifier's picture."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.data.class_finder import ClassFinder

FINDER = ClassFinder(["rain", "cat", "dog", "person", "noperson", "hot dog", "crane", "crane"])


@pytest.mark.parametrize(
    ("path", "class_id"),
    [
        ("train/05_rain.jpg", 0),
        ("classification/dog/1.jpg", 2),
        ("1_noperson.jpg", 4),
        ("dog/cat_toy.jpg", 2),
        ("3-hot dog.png", 5),
        ("cat/indoors/1.jpg", 1),
    ],
)
def test_classes_are_found_by_whole_words(path, class_id):
    assert FINDER.class_of(Path(path)) == class_id


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("cat_and_dog.jpg", "cat and dog"),
        ("train/catalogue.jpg", "is a class"),
        ("crane/1.jpg", "2 classes are called"),
    ],
)
def test_a_picture_needs_exactly_one_class(path, message):
    with pytest.raises(DusknetError, match=message):
        FINDER.class_of(Path(path))
