"""Reading text files, finding the paths that users and their files give, and writing a file atomically."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import platformdirs
import webencodings

from dusknet.errors import DusknetError, naming

PathLike = str | os.PathLike[str]


class Line(NamedTuple):
    """A line or value of a text file, with its place there for messages."""

    path: Path
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"

    def error(self, message: str) -> DusknetError:
        return DusknetError(f"{self.place}: {message}")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A file's text. A byte-order mark overrides `encoding`; stray bytes become surrogates."""
    with naming(path):
        data = path.read_bytes()
    try:
        text, _ = webencodings.decode(data, encoding, errors="surrogateescape")
    except LookupError as error:
        raise DusknetError(f"unknown encoding {encoding}; try utf-8, windows-1252 or gbk") from error
    except UnicodeError as error:
        raise DusknetError(f"{path}: the text is damaged; save it again as UTF-8") from error
    if "\0" in text:
        raise DusknetError(f"{path}: this is not UTF-8 text; if it is the right file, save it as UTF-8")
    return str(text)


def read_lines(path: Path, encoding: str = "utf-8") -> list[Line]:
    """Every line of a text file, trimmed, whatever its line ends."""
    return split_lines(path, read_text(path, encoding))


def split_lines(path: Path, text: str) -> list[Line]:
    """The lines that `read_lines` gives if the file holds `text`."""
    return [Line(path, number, line.strip()) for number, line in enumerate(re.split(r"\r*\n|\r", text), 1)]


def user_path(path: PathLike) -> Path:
    """A path as a user gives it: ~ is the home folder, and nothing at all is an error, not the working folder."""
    if not os.fspath(path).strip():
        raise DusknetError("a path is empty; name a file or a folder")
    if re.match(r"\W*[a-z]{3,}:/", text := os.fspath(path), re.IGNORECASE) and not os.path.exists(text):  # noqa: PTH110
        from dusknet.formats.addresses import public_name

        remedy = "download the file first, or give a picture's address to stream or dusknet detect"
        raise DusknetError(f"{public_name(text)}: this is an address, not a path; {remedy}")
    return _expanded(path)


def _expanded(path: PathLike) -> Path:
    """The path with ~ as the home folder. Path.expanduser would raise for a name such as ~$notes.jpg."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def locate(named: Line) -> Path:
    """The file that a line names: from the working directory, as in Darknet, or else beside its own file."""
    text = named.text.strip("\"'")
    if not text.strip():
        raise named.error("the path is empty; name a file or a folder, or remove the line")
    portable = _expanded(text.replace("\\ ", " ").replace("\\", "/"))
    for spelling in (_expanded(text), portable):
        for candidate in (spelling, named.path.parent / spelling):
            if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises on overlong names)
                return candidate
    return portable


def cache_folder() -> Path:
    """Where compiled code and downloaded models are kept."""
    return user_path(os.environ.get("DUSKNET_CACHE") or platformdirs.user_cache_dir("dusknet"))


@contextmanager
def replacing(path: Path, *, durable: bool = False, shown: Path | None = None) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only if the block succeeds.

    A `durable` file is on the disk by then, so that even a power cut leaves the old or the new one.
    Errors name `shown`, if given. Nothing checks what is replaced: a user's output goes through `outputs.writing`.
    """
    draft = path.parent / f".{os.urandom(6).hex()}.{path.name[-50:]}"
    with naming(shown or path, "write"):
        if path.exists() and not path.is_file():
            raise OSError("it is a folder or a device, not a file")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
