"""The pictures and videos that a folder, a glob, a list, an address or a camera's number stands for."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import locate, read_lines
from dusknet.vision.pictures import FORMATS, Picture, Pixels

_PICTURE_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
_VIDEO_SUFFIXES = {
    ".mp4",
    ".m4v",
    ".mov",
    ".avi",
    ".mkv",
    ".webm",
    ".mpg",
    ".mpeg",
    ".ts",
    ".mts",
    ".wmv",
    ".flv",
    ".3gp",
    ".h264",
}
_LIST_SUFFIXES = {".txt", ".list"}


class Video(NamedTuple):
    source: Path | str | int
    """A file, an address, or a camera's number."""
    live: bool = False

    def __str__(self) -> str:
        """Without the password and the tokens that an address may hold."""
        if isinstance(self.source, str):
            return re.sub(r"(?<=://).*@", "", self.source).partition("?")[0]
        return f"camera {self.source}" if isinstance(self.source, int) else str(self.source)


class Moment(NamedTuple):
    """A frame of a video."""

    video: Video
    number: int
    """From 0. A live source's dropped frames count too."""
    time: float
    rate: Fraction
    pixels: Callable[[], Pixels]


Source: TypeAlias = "Picture | Video | int"
Sources: TypeAlias = "Source | Iterable[Source]"


def each_source(sources: Sources) -> Iterator["Picture | Video"]:
    """Files come as Paths. Folders and globs are sorted, and lists keep their order."""
    if isinstance(sources, str | os.PathLike):
        yield from find_sources(os.fspath(sources))
    elif isinstance(sources, int):
        yield Video(sources, live=True)
    elif isinstance(sources, np.ndarray):
        yield from sources if sources.ndim == 4 else [sources]
    elif isinstance(sources, Video | bytes | bytearray | memoryview) or not isinstance(sources, Iterable):
        yield sources
    else:
        for source in sources:
            yield from each_source(source)


def find_sources(name: str) -> list[Path | Video]:
    """A path that does not exist is returned, to be reported in its turn."""
    if address := re.match(r"(https?|rtsps?|rtmps?|udp|tcp|srt)://[^?]*", name, re.IGNORECASE):
        is_file = (
            address[1].lower().startswith("http")
            and Path(address[0]).suffix.lower() in _VIDEO_SUFFIXES | _PICTURE_SUFFIXES
        )
        return [Video(name, live=not is_file)]
    path = Path(name)
    with naming(path):
        if re.fullmatch(r"[0-9]{1,2}", name) and not path.exists():
            return [Video(int(name), live=True)]
        if re.fullmatch(r"/dev/video[0-9]+", name):
            return [Video(path, live=True)]
        if path.is_dir():
            found, remedy = _media(path.iterdir()), f"for those in subfolders, give '{path / '**' / '*'}'"
        elif path.is_file() and path.suffix.lower() in _LIST_SUFFIXES:
            found, remedy = read_list(path), "a list has one path a line"
        elif glob.has_magic(name) and not path.exists():
            matches = glob.iglob(name, recursive=True)  # noqa: PTH207 (it takes absolute patterns)
            found, remedy = _media(map(Path, matches)), "check the pattern"
        else:
            found = [path]
    if not found:
        raise DusknetError(f"{name}: no pictures; {remedy}")
    return [Video(file) if file.suffix.lower() in _VIDEO_SUFFIXES else file for file in found]


def pictures_under(folder: Path) -> list[Path]:
    return [path for path in _media(folder.rglob("*")) if path.suffix.lower() in _PICTURE_SUFFIXES]


def read_list(path: Path) -> list[Path]:
    return [locate(line) for line in read_lines(path) if line.text and line.text[0] != "#"]


def _media(paths: Iterable[Path]) -> list[Path]:
    known = (
        path for path in paths if path.suffix.lower() in _PICTURE_SUFFIXES or path.suffix.lower() in _VIDEO_SUFFIXES
    )
    return sorted(path for path in known if not path.name.startswith(".") and not path.is_dir())
