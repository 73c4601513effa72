"""What a .data file leads to."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.data.data_file import DataFile
from dusknet.data.datasets import Request
from dusknet.data.discovery import open_dataset
from dusknet.errors import DusknetWarning

from sample_data import data_file, run_suggested, write, write_picture


def test_a_set_without_pictures_or_labels_is_an_error():
    write_picture("set/a.jpg", None)
    with pytest.raises(DusknetError, match=r"obj\.data:1: no picture has any label.*a\.txt"):
        data_file(train="set").detector_samples("train", 1)
    with pytest.raises(DusknetError, match="has no pictures"):
        data_file(train=write("train.txt", "\n")).detector_samples("train", 1)


def test_the_first_of_many_errors_names_a_command_that_shows_the_rest(capsys):
    for name in "ab":
        write_picture(f"my set/{name}.jpg", "0 1 2")
    with pytest.raises(DusknetError, match=r"a\.txt:1: .* For 1 more") as raised:
        data_file("my set.data", train="my set", classes=1).detector_samples("train", 1)
    assert run_suggested(str(raised.value)) == 1
    assert "malformed label lines: 2" in capsys.readouterr().out


def test_an_empty_value_is_no_value():
    data = data_file(classes="", names="", labels='""', valid=" ", backup="", top="")
    assert (data.names(2), data.backup, data.count("top")) == (["0", "1"], Path("backup"), None)
    with pytest.raises(DusknetError, match="add a line valid"):
        data.pictures("valid")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    picture = write_picture(tmp_path / "home/set/a.jpg")
    data = data_file(train="~/set", backup="~/runs/first")
    assert (data.pictures("train"), data.backup) == ([picture], tmp_path / "home/runs/first")


def test_two_stale_folders_never_become_one():
    write_picture("images/a.jpg")
    data = data_file(train="/old/train/images", valid="/old/valid/images")
    with pytest.warns(DusknetWarning), pytest.raises(DusknetError, match="cannot stand for both"):
        data.pictures("train"), data.pictures("valid")


@pytest.mark.parametrize("given", [False, True], ids=["names=", "--names"])
def test_labels_find_a_class_and_names_show_it(given):
    write_picture("set/1_n01.jpg", None)
    write_picture("set/n02/cat.jpg", None)
    shown = write("shown.list", "1\ncat\n")
    path = data_file(train="set", labels=write("ids.list", "n02\nn01\n"), names="" if given else shown).path
    data = open_dataset(path, names=shown if given else None)
    assert data.names(2) == ["1", "cat"]
    assert [sample.class_id for sample in data.classifier_samples("train", data.names(2))] == [1, 0]
    with pytest.raises(DusknetError, match=r"ids\.list: 2 labels for 3 classes"):
        data.classifier_samples("train", "abc")


@pytest.mark.parametrize(
    ("cfg", "stated", "names", "blamed"),
    [
        (1, 2, 1, r"obj\.data:1: .*write classes=1$"),
        (2, 2, 1, r"obj\.names: 1 names"),
        (80, 2, 2, r"net\.cfg: it has 80 classes, but obj\.data has 2.*dusknet new obj\.data --cfg net\.cfg"),
        (80, "", 2, r"net\.cfg: .*obj\.names has 2"),
        (None, 3, 2, r"obj\.data:1: .*obj\.names"),
        (None, 999_999_999, 2, r"obj\.data:1: .*may have"),
        (2, "two", 2, r"obj\.data:1: .*whole number"),
    ],
)
def test_the_odd_count_of_classes_is_blamed(cfg, stated, names, blamed):
    data = data_file(classes=stated, names=write("obj.names", "\n".join("abc"[:names])))
    with pytest.raises(DusknetError, match=f"^{blamed}"):
        data.names(cfg, Path("net.cfg"))


def test_names_may_come_from_another_data_file():
    other = data_file("other.data", names=write("obj.names", "cat\n")).path
    assert open_dataset(data_file(train="set").path, names=other).names(1) == ["cat"]
    with pytest.raises(DusknetError, match="add a line names"):
        data_file(train="set").names(None)


def test_a_misspelt_key_is_named():
    with pytest.warns(DusknetWarning, match="did you mean valid"):
        data_file(vaild="set")


@pytest.mark.parametrize("name", [".", "data.yaml"])
def test_other_files_are_not_taken_for_a_data_file(name):
    write("data.yaml", "names: [cat]\n")
    with pytest.raises(DusknetError, match=r"not a \.data file"):
        DataFile(Request(Path(name)))


def test_a_label_file_that_is_not_text_is_named():
    write_picture("set/a.jpg", "\0")
    with pytest.raises(DusknetError, match=r"a\.txt: this is not UTF-8"):
        data_file(train="set").detector_samples("train", 1)
