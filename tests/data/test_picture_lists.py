"""Finding the pictures of a list, and their label files."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.errors import DusknetWarning

from sample_data import BOX, data_file, write, write_picture


def listing(*paths):
    write("set/lists/train.txt", "\n".join(paths))
    return data_file("set/obj.data", train="lists/train.txt")


def test_labels_are_found_by_whole_path_components():
    pictures = ["my images/a.b.JPG", "images/x/images/train/b.png", "VOC/JPEGImages/c.webp", "images/background.jpg"]
    for path in pictures:
        write_picture(path, None)
    for index, path in enumerate(["my images/a.b.txt", "images/x/labels/train/b.txt", "VOC/labels/c.txt"]):
        write(path, f"{index} 0.5 0.5 0.2 0.2")
    with pytest.warns(DusknetWarning, match=r"background: 1, such as .*background\.jpg"):
        samples = listing(*pictures).detector_samples("train", 3)
    assert [sample.labels[:, 0].tolist() for sample in samples] == [[0], [1], [2], []]


@pytest.mark.parametrize("prefix", ["data/", "/content/darknet/data/", "C:\\Users\\me\\set\\"])
@pytest.mark.parametrize("root", [".", "set", "set/lists"])
def test_stale_prefixes_are_dropped(prefix, root):
    wanted = [write_picture(Path(root, folder, "1.jpg")) for folder in ("day", "night")]
    write_picture(Path(root, "1.jpg"))
    with pytest.warns(DusknetWarning, match="away from their listed path: 2"):
        assert listing(f"{prefix}day/1.jpg", f"{prefix}night/1.jpg").pictures("train") == wanted


@pytest.mark.parametrize(
    ("files", "listed", "message"),
    [
        (["day/2.jpg", "1.jpg"], ["day/1.jpg"], "does not exist$"),
        (["day/2.jpg", "1.jpg"], ["/old/day/1.jpg"], "does not exist$"),
        (["1.jpg"], ["/old/day/1.jpg", "/old/night/1.jpg"], "may be this picture or"),
        (["1.jpg", "set/1.jpg"], ["/old/1.jpg"], r"may mean 1\.jpg or set"),
        (["day/1.jpg"], ["day"], "is a folder"),
        ([], ["x" * 5000 + "/1.jpg"], "does not exist"),
    ],
    ids=["deleted", "deleted and moved", "two paths, one file", "one path, two files", "folder", "overlong"],
)
def test_another_picture_never_stands_in_for_a_missing_one(files, listed, message):
    for path in files:
        write_picture(path)
    with pytest.raises(DusknetError, match=message):
        listing(*listed).pictures("train")


@pytest.mark.parametrize("label", ["images/scan.txt", "images/more/scan.txt", "labels/more/scan.txt"])
def test_labels_of_a_picture_that_is_not_taken_are_named(label):
    write_picture("images/a.jpg")
    write_picture("images/.ipynb_checkpoints/a-checkpoint.jpg")
    write("images/classes.txt", "cat\n")
    write(label, BOX)
    with pytest.warns(DusknetWarning, match=r"unknown format: 1, such as .*scan\.txt"):
        assert len(data_file(train="images").detector_samples("train", 1)) == 1
