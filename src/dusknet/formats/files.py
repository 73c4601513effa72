"""Reading text, finding the files that other files name, and writing without losing anything."""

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
    """Text, and the place that it came from."""

    path: Path
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"

    def error(self, message: str) -> DusknetError:
        return DusknetError(f"{self.place}: {message}")


def read_lines(path: Path, encoding: str = "utf-8") -> list[Line]:
    """Every line, trimmed. A byte-order mark overrides `encoding`; stray bytes become surrogates."""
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
    return [Line(path, n, line.strip()) for n, line in enumerate(re.split(r"\r*\n|\r", text), 1)]


def locate(named: Line) -> Path:
    """The file that a line names: from the working directory, as in Darknet, or else beside its own file."""
    text = named.text.strip("\"'")
    for spelling in (text, text.replace("\\ ", " ").replace("\\", "/")):
        for candidate in (Path(spelling), named.path.parent / spelling):
            if os.path.exists(candidate):  # noqa: PTH110 (Path.exists raises on overlong names)
                return candidate
    return Path(text)


def cache_folder() -> Path:
    return Path(os.environ.get("DUSKNET_CACHE") or platformdirs.user_cache_dir("dusknet"))


@contextmanager
def replacing(path: Path, *, durable: bool = False, shown: Path | None = None) -> Iterator[Path]:
    """Yields a path to write, which takes the place of `path` only if the block succeeds.

    A `durable` file is on the disk by then, so that even a power cut leaves the old or the new one.
    Errors name `shown`, if given. Nothing checks what is replaced: a user's output goes through `outputs.writing`.
    """
    draft = path.with_name(f".{os.urandom(6).hex()}.{path.name[-50:]}")
    with naming(shown or path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if durable:
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
