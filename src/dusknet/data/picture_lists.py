"""Finds the pictures of a list, and the label files of pictures."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from dusknet.data.findings import Findings
from dusknet.errors import DusknetError
from dusknet.formats.labels import NO_LABELS, Labels, label_paths, read_labels
from dusknet.formats.relocation import relocations


def label_file(picture: Path) -> Path | None:
    return next(filter(os.path.isfile, label_paths(picture)), None)


def labels_of(picture: Path, classes: int | None, found: Findings) -> Labels:
    """The boxes in a picture's label file. A picture without one has no objects."""
    try:
        if file := label_file(picture):
            return read_labels(file, classes, lambda error: found.errors[error.kind].append(str(error)))
        found.warnings["pictures that have no label file and count as background"].append(str(picture))
    except DusknetError as error:
        found.errors["unreadable label files"].append(str(error))
    return NO_LABELS


def unused_label_files(folder: Path, pictures: Sequence[Path]) -> Iterator[Path]:
    """Files of boxes that belong to none of a folder's `pictures`: their own is gone, or in an unknown format."""
    claimed = {path for picture in pictures for path in label_paths(picture)}
    folders = {path.parent for path in claimed}  # these include linked folders, which os.walk does not enter
    for root in (path.parent for path in label_paths(folder / "picture")):
        for parent, subfolders, _ in os.walk(root):
            subfolders[:] = (name for name in subfolders if not name.startswith("."))
            folders.add(Path(parent))
    for file in sorted({file for each in folders for file in each.glob("[!.]*.txt")} - claimed):
        with suppress(DusknetError):  # a list of pictures or of names, or a note
            if len(read_labels(file, None)):
                yield file


def inside(folder: Path, stated: Path) -> Path:
    """An export's own file for a relative path, if it has one, and so never the working folder's file of that name.

    CVAT begins its paths with a folder `data` that the export does not have.
    """
    spellings = [stated, Path(*stated.parts[1:])] if stated.parts[:1] == ("data",) else [stated]
    return next(filter(os.path.exists, (folder / spelling for spelling in spellings)), stated)


def existing_pictures(
    listed: Sequence[Path], source: Path, roots: Sequence[Path], origins: dict[Path, Path], findings: Findings
) -> Iterator[Path]:
    """The files of the pictures that `source` has `listed`. One whose folder is gone is looked for under `roots`.

    `origins` has the listed path of each picture so far, so that two paths never come to mean one file.
    """

    @functools.cache
    def new_folders(folder: Path) -> list[Path]:
        return [] if os.path.isdir(folder) else relocations(folder, roots, folder=True)  # noqa: PTH112

    for stated in listed:
        if os.path.isfile(stated):  # noqa: PTH113 (Path.is_file raises on overlong names)
            origins.setdefault(stated, stated)
            yield stated
            continue
        found = list(filter(os.path.isfile, (new / stated.name for new in new_folders(stated.parent))))
        problem = f"{source}: {stated} " + ("is a folder" if os.path.isdir(stated) else "does not exist")  # noqa: PTH112
        if len(found) > 1:
            findings.errors["missing pictures"].append(f"{problem}, and may mean {' or '.join(map(str, found))}")
        elif not found:
            findings.errors["missing pictures"].append(problem)
        elif (origin := origins.setdefault(found[0], stated)) != stated:
            findings.errors["missing pictures"].append(f"{problem}, and {found[0]} may be this picture or {origin}")
        else:
            findings.warnings["pictures found away from their listed path"].append(f"{stated} at {found[0]}")
            yield found[0]
