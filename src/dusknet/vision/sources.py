"""The pictures that a folder, a glob or a list stands for."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import locate, read_lines
from dusknet.vision.pictures import FORMATS, Picture

Sources: TypeAlias = "Picture | Iterable[Picture]"

_PICTURE_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
_LIST_SUFFIXES = {".txt", ".list"}


def each_picture(sources: Sources) -> Iterator[Picture]:
    """Files come as Paths. Folders and globs are sorted, and lists keep their order."""
    if isinstance(sources, str | os.PathLike):
        yield from find_pictures(Path(sources))
    elif isinstance(sources, np.ndarray):
        yield from sources if sources.ndim == 4 else [sources]
    elif isinstance(sources, Iterable) and not isinstance(sources, bytes | bytearray | memoryview):
        for source in sources:
            yield from each_picture(source)
    else:
        yield sources


def find_pictures(source: Path) -> list[Path]:
    """A path that does not exist is returned, to be reported in its turn."""
    with naming(source):
        if source.is_dir():
            found = pictures_under(source, "*")
            remedy = f"for those in subfolders, give '{source / '**' / '*'}'"
        elif source.is_file() and source.suffix.lower() in _LIST_SUFFIXES:
            found = read_list(source)
            remedy = "a list has one path a line"
        elif glob.has_magic(str(source)) and not source.exists():
            matches = glob.iglob(str(source), recursive=True)  # noqa: PTH207 (it takes absolute patterns)
            found = sorted(filter(_is_picture, map(Path, matches)))
            remedy = "check the pattern"
        else:
            return [source]
    if not found:
        raise DusknetError(f"{source}: no pictures; {remedy}")
    return found


def pictures_under(folder: Path, pattern: str) -> list[Path]:
    return sorted(filter(_is_picture, folder.glob(pattern)))


def read_list(path: Path) -> list[Path]:
    return [locate(line) for line in read_lines(path) if line.text and line.text[0] != "#"]


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _PICTURE_SUFFIXES and not path.name.startswith(".") and not path.is_dir()
