"""Paths that begin with folders which no longer exist."""

from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.errors import DusknetWarning
from dusknet.formats.files import Line
from dusknet.formats.relocation import find_named

from sample_data import write


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def find(text):
    return find_named(Line(Path("set/obj.data"), 2, text))


@pytest.mark.parametrize("stale", ["data/a/train.txt", "/content/drive/My Drive/a/train.txt", r"D:\old\a\train.txt"])
def test_the_longest_end_that_exists_is_taken(stale):
    write("set/train.txt", "")
    wanted = write("set/a/train.txt", "")
    with pytest.warns(DusknetWarning, match=r"obj\.data:2: .* is used"):
        assert find(stale) == wanted


def test_two_matches_are_both_named():
    write("train.txt", "")
    write("set/train.txt", "")
    with pytest.raises(DusknetError, match=r"may mean train\.txt or set.train\.txt"):
        find("data/train.txt")


@pytest.mark.parametrize("text", ["data/valid.txt", "x" * 5000], ids=["missing", "overlong"])
def test_no_match_blames_the_line(text):
    with pytest.raises(DusknetError, match=r"obj\.data:2: .* does not exist"):
        find(text)
