"""dusknet.evaluate."""

import json
from pathlib import Path

import pytest

import dusknet
from dusknet import DusknetError, DusknetWarning

from sample_data import data_file, write, write_picture
from support import write_detector, write_model


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return dusknet.load(*write_detector("."), names=["cat", "dog"])


def write_coco(model, folder, stems, change=lambda entries: entries):
    """The model's own boxes as labels, with the categories in the other order."""
    images, entries = [], []
    for number, stem in enumerate(stems):
        found = model.detect(write_picture(f"{folder}/{stem}.png", None), 0.005)
        images.append({"id": number, "file_name": f"{stem}.png"})
        for class_id, box in zip(found.class_id.tolist(), found.xywh.tolist(), strict=True):
            entries.append({"image_id": number, "category_id": 9 - class_id, "bbox": box})
    categories = [{"id": 8, "name": "dog"}, {"id": 9, "name": "cat"}]
    write(f"{folder}/a.json", json.dumps({"images": images, "categories": categories, "annotations": change(entries)}))


def test_classes_are_matched_by_name_on_any_split(model):
    for split, stems in {"train": "abc", "valid": "de", "test": "f"}.items():
        write_coco(model, f"set/{split}", stems)
    steps = []
    scores = dusknet.evaluate(model, "set", progress=lambda *step: steps.append(step))
    assert (scores.split, steps, [row["name"] for row in scores.classes]) == ("valid", [(1, 2), (2, 2)], ["cat", "dog"])
    assert scores.map50 > 0.8 and "map50" in repr(scores) and not hasattr(scores, "top1")
    assert [len(dusknet.evaluate(model, "set", split=split).samples) for split in ("train", "test")] == [3, 1]
    with pytest.raises(DusknetError, match="split is train, valid or test"):
        dusknet.evaluate(model, "set", split="val")


@pytest.mark.parametrize("mark", ["iscrowd", "difficult"])
def test_finding_a_crowd_or_a_difficult_object_is_neither_right_nor_wrong(model, mark):
    rows = {}
    for name, change in {"marked": lambda e: [e[0] | {mark: 1}, *e[1:]], "absent": lambda e: e[1:]}.items():
        write_coco(model, "set/valid", "a", change)
        rows[name] = dusknet.evaluate(model, "set/valid/a.json", split="train", threshold=0).report
    assert rows["marked"]["tp"] == rows["absent"]["tp"] and rows["marked"]["fn"] == rows["absent"]["fn"]
    assert rows["marked"]["fp"] < rows["absent"]["fp"]


def test_a_set_without_a_validation_split_is_scored_on_the_lists_of_the_run(model):
    write_coco(model, "set", "abc")
    with pytest.warns(DusknetWarning, match="all of it is scored"):
        assert len(dusknet.evaluate(model, "set").samples) == 3
    with pytest.raises(DusknetError, match="add a line valid"):
        dusknet.evaluate(model, data_file(train="set", valid="").path)
    write("net_train.txt", "/gone/a.png\n/gone/c.png")
    write("net_valid.txt", "/gone/b.png")
    assert [sample.path for sample in dusknet.evaluate("net.weights", "set").samples] == [Path("set/b.png")]


@pytest.mark.parametrize(
    ("names", "shown", "class_id"), [("dog cat", "cat dog", 1), ("cat Hund", "cat Hund", 0), ("dog", "cat dog", 1)]
)
def test_a_data_file_may_rename_the_classes_but_not_swap_them(model, names, shown, class_id):
    write_picture("set/a.png")
    scores = dusknet.evaluate(model, data_file(valid="set", names=write("a.names", names.replace(" ", "\n"))).path)
    assert ([row["name"] for row in scores.classes], scores.samples[0].labels[0, 0]) == (shown.split(), class_id)


def test_class_folders_are_matched_to_a_classifier_by_name(model):
    model = dusknet.load(*write_model(".", "[conv] filters=2 [avgpool] [softmax]"), names=["z", "a"])
    for name in ("z", "a", "other"):
        write_picture(f"set/{name}/1.png", None)
    with pytest.warns(DusknetWarning, match="not scored: other"):
        scores = dusknet.evaluate(model, "set", split="train")
    assert [(path.parent.name, class_id) for path, class_id in scores.samples] == [("a", 1), ("z", 0)]
