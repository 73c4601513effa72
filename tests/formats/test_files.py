from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.formats.files import Line, locate, read_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [("~/new", "{home}/new"), ('"~\\a\\b"', "{home}/a/b"), ("~$notes.jpg", "~$notes.jpg"), ("here", "{home}/here")],
)
def test_a_path_in_a_file(tmp_path, monkeypatch, text, expected):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "here").touch()
    assert locate(Line(tmp_path / "obj.data", 1, text)) == Path(expected.format(home=tmp_path))


@pytest.mark.parametrize("text", ["", '""', "' '"])
def test_an_empty_path_is_not_the_working_folder(text):
    with pytest.raises(DusknetError, match=r"obj\.data:3: the path is empty"):
        locate(Line(Path("obj.data"), 3, text))


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [(b"a", "rot13", "unknown encoding"), (b"\xff\xfea", "utf-8", "damaged"), (b"a\0b\0", "utf-8", "not UTF-8 text")],
)
def test_text_that_cannot_be_read(tmp_path, data, encoding, message):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(DusknetError, match=message):
        read_text(tmp_path / "a", encoding)
