"""The pictures and videos that a folder, a glob, a list, an address or a camera's number stands for."""

import functools
import glob
import io
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.addresses import is_address, public_name
from dusknet.formats.files import Line, locate, read_lines, user_path
from dusknet.vision.pictures import FORMATS, Picture, Pixels, picture_size

PICTURE_SUFFIXES = {suffix for suffixes in FORMATS.values() for suffix in suffixes}
_OTHER_PICTURE_SUFFIXES = set(
    ".apng .arw .avif .avifs .cr2 .cr3 .dcm .dds .dib .dng .exr .fits .hdr .heic .heif .icns .ico .j2c .j2k .jp2 .jpc "
    ".jpf .jpx .jxl .mpo .nef .orf .pam .pbm .pcx .pfm .pnm .psd .qoi .raf .ras .rw2 .sgi .tga .xbm .xpm".split()
).difference(PICTURE_SUFFIXES)
_VIDEO_SUFFIXES = set(
    ".264 .265 .3g2 .3gp .asf .avi .dav .dv .f4v .flv .h264 .h265 .hevc .m2t .m2ts .m2v .m4v .mjpeg .mjpg .mkv .mov "
    ".mp4 .mpeg .mpg .mts .mxf .ogv .ts .vob .webm .wmv .y4m".split()
)
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_LIST_SUFFIXES = {".txt", ".list"}
UNSPECIFIED = 2
"""The colour tag of a video that does not say."""


@dataclass(frozen=True, eq=False, repr=False)
class Video:
    """A source that FFmpeg opens. Only then is an address known to be a video, a live stream or a picture."""

    source: Path | str | int
    """A file, an address, or a camera's number."""

    @functools.cached_property
    def name(self) -> Path | str:
        """What results and messages call it. An address's secrets are left out."""
        if isinstance(self.source, str):
            return public_name(self.source)
        return f"camera {self.source}" if isinstance(self.source, int) else self.source

    def __str__(self) -> str:
        return str(self.name)

    def __repr__(self) -> str:
        return f"<Video {self}>"


class Display(NamedTuple):
    """What a player must know to show a frame in its true shape and colours. The numbers are those of ITU-T H.273."""

    pixel_aspect: Fraction = Fraction(1)
    matrix: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    transfer: int = UNSPECIFIED


class Moment(NamedTuple):
    """A frame of a video, with its place in time."""

    video: Video
    number: int
    """Counted from 0. A live source's dropped frames count too."""
    time: float
    """Seconds since the first frame."""
    rate: Fraction
    """The video's frames a second."""
    pixels: Callable[[], Pixels]
    """Converts the frame to upright RGB, which a dropped frame is spared."""
    live: bool = False
    display: Display = Display()


Source: TypeAlias = "Picture | Video | int"
Sources: TypeAlias = "Source | Iterable[Source]"


def is_one_source(sources: Sources) -> bool:
    """Whether this is a name, a picture or an array, and no collection of sources."""
    is_whole = isinstance(sources, str | bytes | bytearray | memoryview | io.IOBase) or hasattr(sources, "__array__")
    return is_whole or not isinstance(sources, Iterable)


def each_source(sources: Sources) -> Iterator["Picture | Video | DusknetError"]:
    """Every picture and video, or the error that takes its place. Folders and globs are sorted, and files are Paths."""
    if isinstance(sources, str | os.PathLike):
        try:
            yield from find_sources(os.fspath(sources))
        except DusknetError as error:
            yield error
    elif isinstance(sources, int):
        yield Video(sources)
    elif isinstance(sources, np.ndarray) and sources.ndim == 4:
        yield from sources
    elif is_one_source(sources):
        yield cast("Picture | Video", sources)
    else:
        for source in cast("Iterable[Source]", sources):
            yield from each_source(source)


def find_sources(name: str) -> list[Path | Video]:
    """The sources that a name stands for. A path that does not exist is returned, to be reported in its turn."""
    if video := _address_or_camera(name):
        return [video]
    path = user_path(name)
    with naming(path):
        if path.is_dir():
            found, remedy = _media(path.iterdir()), f"for those in subfolders, give '{path / '**' / '*'}'"
        elif path.is_file() and path.suffix.lower() in _LIST_SUFFIXES:
            found = [_address_or_camera(line.text) or _file_source(locate(line)) for line in _entries(path)]
            remedy = "a list has one path or address a line"
        elif glob.has_magic(name) and not path.exists():
            matches = glob.iglob(str(path), recursive=True)  # noqa: PTH207 (it takes absolute patterns)
            found, remedy = _media(map(Path, matches)), "check the pattern"
        else:
            return [_file_source(path)]
    if not found:
        raise DusknetError(f"{name}: no pictures; {remedy}")
    return found


def _address_or_camera(name: str) -> Video | None:
    if is_address(name):
        return Video(name.strip().strip("\"'"))
    if re.fullmatch(r"[0-9]{1,2}", name) and not Path(name).exists():
        return Video(int(name))
    if name.startswith("/dev/") and (device := re.fullmatch(r"/dev/video([0-9]+)", os.path.realpath(name))):
        return Video(int(device[1]))
    return None


def _file_source(path: Path) -> Path | Video:
    """A picture's path, or a Video. With an unknown suffix, whatever is no picture is tried as a video."""
    suffix = path.suffix.lower()
    if suffix in _VIDEO_SUFFIXES:
        return Video(path)
    if suffix not in PICTURE_SUFFIXES and suffix not in _OTHER_PICTURE_SUFFIXES and os.path.isfile(path):  # noqa: PTH113
        try:
            picture_size(path)
        except DusknetError:
            return Video(path)
    return path


def pictures_under(folder: Path) -> list[Path]:
    """The pictures of a folder and of its subfolders, sorted. Linked subfolders count, and hidden ones do not."""
    return with_suffixes(files_under(folder), PICTURE_SUFFIXES)


def read_list(path: Path) -> list[Path]:
    """The files that a list names, one a line."""
    lines = _entries(path)
    for line in lines:
        if is_address(line.text):
            raise line.error(f"{_address_or_camera(line.text)} is an address; download it, and list the file")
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
            if entry.is_symlink() and not os.path.exists(path) and path.suffix.lower() not in PICTURE_SUFFIXES:  # noqa: PTH110
                warn(f"{path}: this link leads nowhere, so it is passed over")
            elif not os.path.isdir(entry):  # noqa: PTH112 (it takes a loop of links for no folder)
                yield path
            elif entry.is_symlink():
                waiting.append(path)
            else:
                waiting.appendleft(path)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def with_suffixes(files: Iterable[Path], suffixes: set[str]) -> list[Path]:
    """The files that have one of the suffixes, sorted. Pictures of other formats are named in a warning."""
    files = sorted(files)
    if others := [file for file in files if file.suffix.lower() in _OTHER_PICTURE_SUFFIXES]:
        more = f" and {len(others) - 1} more" * (len(others) > 1)
        warn(f"{others[0]}{more}: passed over, since this format is not read; convert to JPEG or PNG")
    return [file for file in files if file.suffix.lower() in suffixes]


def _media(paths: Iterable[Path]) -> list[Path | Video]:
    files = (path for path in paths if not _is_hidden(path.name) and not path.is_dir())
    return list(map(_file_source, with_suffixes(files, PICTURE_SUFFIXES | _VIDEO_SUFFIXES)))
