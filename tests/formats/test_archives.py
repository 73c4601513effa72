"""Unpacking zips."""

import zipfile

import pytest

from dusknet import DusknetError
from dusknet.formats.archives import unpacked


@pytest.fixture
def zipped(tmp_path, monkeypatch):
    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path / "cache"))

    def make(*members):
        with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
            for name, text in members:
                archive.writestr(name, text)
        return tmp_path / "set.zip"

    return make


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "{}/out.txt", "C:/out.txt"])
def test_nothing_is_written_outside(zipped, tmp_path, name):
    with pytest.raises(DusknetError, match="outside the zip's own folder"):
        unpacked(zipped(("a.txt", ""), (name.format(tmp_path), "")))
    assert not list(tmp_path.rglob("*.txt"))


def test_a_link_becomes_a_plain_file(zipped):
    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    assert not (unpacked(zipped((link, ".."))) / "link").is_symlink()


def test_a_changed_zip_is_unpacked_again(zipped):
    assert [(unpacked(zipped(("a\\猫.txt", text))) / "a/猫.txt").read_text() for text in "121"] == list("121")


def test_a_cut_zip_is_named(zipped):
    path = zipped(("a.txt", "text"))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(DusknetError, match=r"set\.zip: this zip is damaged"):
        unpacked(path)
