"""Which picture, split and class each VOC or COCO annotation belongs to."""

import json

import pytest

from dusknet import DusknetError, DusknetWarning
from dusknet.data.annotated_sets import coco_annotations
from dusknet.data.discovery import open_dataset

from sample_data import write, write_picture
from sample_exports import coco, read_back, voc

CAT, DOG = (0, 1, 2, 30, 40), (1, 5, 5, 9, 9)


def test_a_voc_file_belongs_to_the_picture_of_its_own_name_or_else_of_the_name_inside():
    for name in ("a.png", "B.JPG", "old.jpg"):
        write_picture(f"set/images/{name}", None)
    write("set/xml/a.xml", voc([CAT], "B.JPG"))
    write("set/xml/b.xml", voc([DOG], "a.png"))
    write("set/xml/renamed.xml", voc([], "old.jpg"))
    write("set/xml/lost.xml", voc([DOG], "a.png"))
    with pytest.warns(DusknetWarning, match=r"labels whose picture is missing: 1, .*lost\.xml"):
        found = read_back("set")
    assert {stem: [row[0] for row in rows] for (_, stem), rows in found.items()} == {
        "a": ["cat"],
        "B": ["dog & pup"],
        "old": [],
    }


@pytest.mark.parametrize("pattern", ["{}/images/1.jpg {}/annotations/1.xml", "images/{}/1.jpg annotations/{}/1.xml"])
@pytest.mark.parametrize("folders", [("train", "test"), ("day", "night")])
def test_pictures_of_one_name_get_their_own_labels(pattern, folders):
    for folder, box in zip(folders, (CAT, DOG), strict=True):
        picture, file = pattern.format(folder, folder).split()
        write_picture(f"set/{picture}", None)
        write(f"set/{file}", voc([box], "1.jpg"))
    data = open_dataset("set")
    samples = [sample for split in data.splits for sample in data.detector_samples(split, 2)]
    assert [(folders[int(each.labels[0, 0])] in each.path.parts) for each in samples] == [True, True]


def test_labels_that_fit_two_pictures_or_contradict_each_other_are_errors():
    for name in ("x/a.jpg", "y/a.jpg", "b.jpg"):
        write_picture(f"set/{name}", None)
    write("set/first.json", coco({"a": [CAT], "b": [CAT]}))
    with pytest.raises(DusknetError, match=r"may be .*x.a\.jpg or .*y.a\.jpg"):
        read_back("set")
    write("set/first.json", coco({"b": [CAT]}))
    write("set/second.json", coco({"b": [DOG]}))
    with pytest.raises(DusknetError, match=r"different labels in .*first\.json and .*second\.json"):
        read_back("set")


def test_pictures_that_nobody_labelled_or_listed_are_not_trained_on():
    for stem in "abcd":
        write_picture(f"set/JPEGImages/{stem}.jpg", None)
    for stem in "abc":
        write(f"set/Annotations/{stem}.xml", voc([CAT]))
    write("set/ImageSets/Main/train.txt", "a\nb")
    write("set/ImageSets/Main/test.txt", "b")
    with pytest.warns(DusknetWarning) as warned:
        assert list(read_back("set")) == [("train", "a"), ("test", "b")]
    assert {str(each.message)[-5] for each in warned} == set("bcd")


@pytest.mark.parametrize("place", ["ImageSets/Main", "ImageSets", "."])
@pytest.mark.parametrize(
    "line", ["b\u00e9.1", "b\u00e9.1.JPG", "C:\\old\\b\u00e9.1.jpg", "x/b\u00e9.1.jpg y/b\u00e9.1.xml"]
)
def test_a_test_list_is_obeyed_however_it_is_written(place, line):
    for stem in ("a", "be\u0301.1"):
        write_picture(f"set/JPEGImages/{stem}.jpg", None)
        write(f"set/Annotations/{stem}.xml", voc([CAT]))
    write(f"set/{place}/test.txt", line)
    assert [split for split, _ in read_back("set")] == ["train", "test"]


def test_a_file_of_all_pictures_does_not_undo_the_splits():
    for stem in "ab":
        write_picture(f"set/{stem}.jpg", None)
    write("set/all.json", coco({"a": [CAT], "b": [DOG]}))
    write("set/pets_val.json", coco({"b": [DOG]}))
    assert list(read_back("set")) == [("train", "a"), ("valid", "b")]


@pytest.mark.parametrize(
    ("name", "text"),
    [("labelmap.txt", "# label:color\nbackground:0,0,0::\nfox:::\ncat:1,2,3::"), ("classes.txt", "fox\ncat")],
)
def test_voc_classes_keep_the_order_of_a_list(name, text):
    write_picture("set/a.jpg", None)
    write("set/a.xml", voc([CAT]))
    write(f"set/{name}", text)
    assert open_dataset("set").names() == ["fox", "cat"]


def test_given_names_choose_the_classes():
    write_picture("set/a.jpg", None)
    write("set/a.xml", voc([CAT, DOG]))
    with pytest.warns(DusknetWarning, match="lacks them: 1, such as cat"):
        assert read_back("set", names=write("my.names", "fox\ndog & pup")) == {
            ("train", "a"): [("dog & pup", 5, 5, 9, 9)]
        }


def test_annotations_are_matched_by_the_ends_of_paths():
    pictures = [write_picture(f"set/{folder}/a.jpg", None) for folder in "xy"]
    path = write("a.json", coco({"y\\a": [DOG], "x/a": [CAT]}))
    assert [each.boxes[0].name for each in coco_annotations(path, pictures, "utf-8")[1].values()] == [
        "cat",
        "dog & pup",
    ]
    write(path, json.dumps(json.loads(path.read_text()) | {"images": []}))
    with pytest.raises(DusknetError, match="no image has the file_name"):
        coco_annotations(path, pictures, "utf-8")
