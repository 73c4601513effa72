"""Finds the files of a dataset that was moved, and whose paths still begin with folders that no longer exist."""

import os
from collections.abc import Sequence
from pathlib import Path

from dusknet.errors import warn
from dusknet.formats.files import Line, locate


def relocations(stale: Path, roots: Sequence[Path], *, folder: bool = False) -> list[Path]:
    """Where the longest end of `stale` that exists under any of `roots` is. A `folder` may also be a root itself."""
    parts = stale.parts[bool(stale.anchor) :]
    for start in range(len(parts) + folder):
        candidates = (root.joinpath(*parts[start:]) for root in roots)
        if found := {os.path.realpath(path): path for path in filter(os.path.exists, candidates)}:
            return list(found.values())
    return []


def find_named(line: Line) -> Path:
    """The existing file or folder that a line of a .data file names, with a warning if it had to be relocated."""
    if os.path.exists(stated := locate(line)):  # noqa: PTH110 (Path.exists raises on overlong names)
        return stated
    match relocations(stated, [Path(), line.path.parent]):
        case []:
            raise line.error(f"{stated} does not exist; correct the path")
        case [found]:
            warn(f"{line.place}: {stated} does not exist, so {found} is used")
            return found
        case several:
            raise line.error(f"{stated} does not exist, and may mean {' or '.join(map(str, several))}; write which")
