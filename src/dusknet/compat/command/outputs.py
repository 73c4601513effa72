"""The files that the `darknet` command writes unasked, and its `-log` file."""

import io
import itertools
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from dusknet.cli.terminal import counted
from dusknet.compat.log import open_log
from dusknet.errors import naming, warn
from dusknet.formats.outputs import is_replaceable, writing


def set_aside(*paths: Path) -> None:
    """Frees names that Darknet fixes, such as predictions.jpg, by renaming the files there that are not dusknet's.

    Scripts read those names afterwards, so writing elsewhere would hand them a stale result.
    """
    moved = []
    for path in paths:
        if not is_replaceable(path) and os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on overlong names)
            names = (path.with_stem(f"{path.stem}.old{number or ''}") for number in itertools.count())
            with naming(path, "rename"):
                kept = path.rename(next(name for name in names if not os.path.lexists(name)))
            moved.append(f"{path} is not an unchanged output of dusknet, so it is kept as {kept}")
    if moved:
        warn(moved[0] + f", and likewise {counted(len(moved) - 1, 'other file')}" * (len(moved) > 1))


@contextmanager
def writing_fixed_name(path: Path) -> Iterator[Path]:
    """Yields the draft of a file whose name Darknet fixes."""
    set_aside(path)
    with writing(path) as draft:
        yield draft


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Sends standard output to a log, and standard error to both the log and the terminal."""
    with open_log(path) as log:
        out: Any = _LoggedStream(log, sys.stdout, echo=False)
        err: Any = _LoggedStream(log, sys.stderr, echo=True)
        with redirect_stdout(out), redirect_stderr(err):
            yield


class _LoggedStream(io.TextIOBase):
    """Writes text to a log, and to `stream` too if `echo` is set or the log fails: a full disk must not end a run."""

    encoding = "utf-8"

    def __init__(self, log: BinaryIO, stream: TextIO, echo: bool) -> None:
        self.buffer, self._stream, self._echo = log, stream, echo

    def write(self, text: str) -> int:
        try:
            self.buffer.write(text.encode(errors="backslashreplace"))
        except OSError:
            self._echo = True
        if self._echo:
            self._stream.write(text)
        return len(text)
