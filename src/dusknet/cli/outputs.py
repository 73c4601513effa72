"""The files that detection writes: pictures and JSON, which are whole however the process ends."""

import itertools
import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, Protocol, TextIO

from PIL import Image

from dusknet.errors import naming
from dusknet.formats.outputs import check_replaceable, is_stream, record, writing

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")


def save_picture(picture: Image.Image, path: Path, *, reproducible: bool = True) -> None:
    """Saves a PNG if the suffix says so, and otherwise a JPEG."""
    with writing(path, reproducible=reproducible) as draft:
        if path.suffix.lower() == ".png":
            picture.save(draft, "PNG", compress_level=1)
        else:
            picture.save(draft, "JPEG", quality=90)


@contextmanager
def json_array(path: Path) -> Iterator["Append"]:
    """Gives a function that appends an item, which others can read at once. The path - is standard output."""
    if str(path) == "-" or is_stream(path):
        with naming(path, "write"), nullcontext(sys.stdout) if str(path) == "-" else path.open("a") as stream:
            yield from _sent_to(stream)
    else:
        with closing(_JsonFile(path)) as file:
            yield file.append


class Append(Protocol):
    """Adds an item to a JSON array."""

    def __call__(self, item: Any, *, live: bool = False) -> None:
        """A file that holds a `live` item cannot be made again, so no later run replaces it."""


def _sent_to(stream: TextIO) -> Iterator[Append]:
    """An array in a pipe, whose closing bracket can only come at the end."""
    count = itertools.count()

    def append(item: Any, *, live: bool = False) -> None:
        stream.write((",\n" if next(count) else "[\n") + json.dumps(item))
        stream.flush()

    try:
        yield append
    finally:
        stream.write("\n]\n" if next(count) else "[]\n")


class _JsonFile:
    """An array that is valid JSON after every item: each ends in a closing bracket, which the next one overwrites.

    An earlier result stays until the first item. It is then set aside, and comes back if the disk fills.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._target = path, Path(os.path.realpath(path))
        self._earlier = self._target.with_name(f".{self._target.name[-50:]}.earlier")
        self._file: IO[bytes] | None = None
        self._length, self._live, self._is_broken = 0, False, False
        check_replaceable(path)
        if not path.exists() or not path.stat().st_size:
            with writing(path) as draft:
                draft.write_text("[]\n")

    def append(self, item: Any, *, live: bool = False) -> None:
        self._live |= live
        text = (",\n" if self._length else "[\n") + json.dumps(item)
        with naming(self._path, "write"):
            try:
                self._file = self._file or self._begin()
                self._write_at_end(self._file, f"{text}\n]")
            except OSError:
                self._is_broken = True
                raise
        self._length += len(text)

    def close(self) -> None:
        if self._file is None:
            return
        with naming(self._path, "write"):
            with self._file as file:  # a failed or interrupted item is cut off, which also makes room for the bracket
                if self._length:
                    self._write_at_end(file, "\n]" if self._is_broken else "\n]\n")
                    file.truncate()
            has_earlier = self._earlier.stat().st_size > len("[]\r\n")
            if not self._length or (self._is_broken and has_earlier and not self._live):
                self._earlier.replace(self._target)
                return
            self._earlier.unlink()
        if not self._live:
            record(self._path)

    def _begin(self) -> IO[bytes]:
        check_replaceable(self._path)  # another run may have begun to write there meanwhile
        self._target.replace(self._earlier)
        file = self._target.open("xb", buffering=0)
        with suppress(OSError):  # a FAT disk has no permissions
            shutil.copymode(self._earlier, self._target)
        return file

    def _write_at_end(self, file: IO[bytes], text: str) -> None:
        file.seek(self._length)
        data = text.encode()
        while data:
            data = data[file.write(data) :]


@contextmanager
def terminating_gently() -> Iterator[None]:
    """A request to terminate, or a closed terminal, acts as Ctrl-C does, so that files are finished."""

    def interrupt(*_: object) -> None:
        for number in numbers:  # a hang-up often comes twice, and the second must not cut the finishing short
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    known = (getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name))
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in known if is_main and signal.getsignal(number) == signal.SIG_DFL]  # nohup holds
    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
