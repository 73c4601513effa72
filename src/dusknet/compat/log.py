"""The version line, and the log file that hank-ai's fork opens with it."""

import os
from pathlib import Path
from typing import BinaryIO

from dusknet import __version__
from dusknet.errors import naming
from dusknet.formats.outputs import check_replaceable

_HEADING = "Darknet in Python: dusknet "
VERSION_LINE = _HEADING + __version__


def open_log(path: Path) -> BinaryIO:
    """Opens a log, unbuffered, and writes the version line. A log cannot be made again, so an earlier one grows."""
    with naming(path, "write"):
        if not _is_log(path):
            check_replaceable(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(f"{VERSION_LINE}\n".encode())
        return path.open("ab", buffering=0)


def _is_log(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on overlong names)
        return False
    with path.open("rb") as file:
        return file.read(len(_HEADING)) == _HEADING.encode()
