"""The pictures and videos that a folder, a glob, a list, an address or a camera's number stands for."""

import glob
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.addresses import is_address, public_name
from dusknet.formats.files import Line, locate, read_lines
from dusknet.vision.pictures import FORMATS, Picture, Pixels

_PICTURE_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
_OTHER_PICTURE_SUFFIXES = set(
    ".apng .arw .avif .avifs .cr2 .cr3 .dcm .dds .dib .dng .exr .fits .hdr .heic .heif .icns .ico .j2c .j2k .jp2 .jpc "
    ".jpf .jpx .jxl .mpo .nef .orf .pam .pbm .pcx .pfm .pnm .psd .qoi .raf .ras .rw2 .sgi .tga .xbm .xpm".split()
).difference(_PICTURE_SUFFIXES)
_VIDEO_SUFFIXES = set(
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .f4v .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mov "
    ".mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m".split()
)
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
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
    """The pictures of a folder and of its subfolders, sorted. Linked subfolders count, and hidden ones do not."""
    return _with_suffixes(files_under(folder), _PICTURE_SUFFIXES)


def read_list(path: Path) -> list[Path]:
    """The files that a list names, one a line."""
    lines = _entries(path)
    if address := next((line for line in lines if is_address(line.text)), None):
        raise address.error(f"{public_name(address.text)} is an address; download it, and list the file")
    return list(map(locate, lines))


def _entries(path: Path) -> list[Line]:
    return [line for line in read_lines(path) if line.text and line.text[0] != "#"]


def files_under(folder: Path) -> Iterator[Path]:
    """Every file that is not hidden, in no order. Links are followed, but never upwards or into a folder twice."""
    waiting, entered = deque([folder]), set(folder.resolve().parents)
    while waiting:
        if (real := (current := waiting.popleft()).resolve()) in entered:
            continue
        entered.add(real)
        with naming(current), os.scandir(current) as listing:
            entries = sorted((entry for entry in listing if not _is_hidden(entry.name)), key=lambda entry: entry.name)
        for entry in entries:
            path = current / entry.name
            if entry.is_symlink() and not os.path.exists(path) and path.suffix.lower() not in _PICTURE_SUFFIXES:  # noqa: PTH110
                warn(f"{path}: this link leads nowhere, so it is passed over")
            elif not os.path.isdir(entry):  # noqa: PTH112 (it takes a loop of links for no folder)
                yield path
            elif entry.is_symlink():
                waiting.append(path)
            else:
                waiting.appendleft(path)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def _with_suffixes(files: Iterable[Path], suffixes: set[str]) -> list[Path]:
    """The files that have one of the suffixes, sorted. Pictures of other formats are named in a warning."""
    files = sorted(files)
    if others := [file for file in files if file.suffix.lower() in _OTHER_PICTURE_SUFFIXES]:
        more = f" and {len(others) - 1} more" * (len(others) > 1)
        warn(f"{others[0]}{more}: passed over, since this format is not read; convert to JPEG or PNG")
    return [file for file in files if file.suffix.lower() in suffixes]


def _media(paths: Iterable[Path]) -> list[Path]:
    files = (path for path in paths if not _is_hidden(path.name) and not path.is_dir())
    return _with_suffixes(files, _PICTURE_SUFFIXES | _VIDEO_SUFFIXES)
