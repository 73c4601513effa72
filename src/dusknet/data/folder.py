"""The files of a labelling tool's export, and the search for a picture whose stated path is stale."""

import filecmp
import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from dusknet.errors import DusknetError
from dusknet.formats.names import folded
from dusknet.formats.outputs import is_replaceable
from dusknet.formats.split_names import split_of
from dusknet.vision.sources import PICTURE_SUFFIXES, files_under, with_suffixes

_RUN_FILES = ("_last.safetensors", "_metrics.csv", "_batch.jpg", "_best.weights")
_MASKS = re.compile("masks?$|^Segmentation(Class|Object)")
"""Folders of segmentation masks, which have the names of their pictures."""
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
"""What Label Studio puts before the name of an uploaded picture."""


class Folder:
    """A folder with its subfolders, but without training runs and the sheet that `dusknet check` draws."""

    def __init__(self, path: Path) -> None:
        files = [file for file in files_under(path) if file.name != "check.jpg" or not is_replaceable(file)]
        runs = {file.parent for file in files if file.name.endswith(_RUN_FILES)} - {path}
        self.files = [file for file in files if runs.isdisjoint(file.parents)] if runs else files
        self.root = Path(os.path.commonpath({file.parent for file in self.files} or [path]))
        """The innermost folder that holds every file, since zips often wrap theirs in another."""
        self.pictures = with_suffixes(self.files, PICTURE_SUFFIXES)

    def with_suffix(self, *suffixes: str) -> list[Path]:
        """The files that have one of the suffixes, the shallowest first."""
        files = (file for file in self.files if file.name.lower().endswith(suffixes))
        return sorted(files, key=lambda file: (len(file.parts), file.parts))

    def folders_of(self, file: Path) -> tuple[str, ...]:
        """The names of the folders between the root and a file."""
        return file.parts[len(self.root.parts) : -1]

    def split_of(self, file: Path) -> str | None:
        return split_of(self.folders_of(file))

    def find_picture(self, stated: str, label_file: Path, split: str | None) -> Path | None:
        """The picture that a label file names. Of several with that name, the one whose folders fit best."""
        *folders, name = PurePosixPath(stated.replace("\\", "/")).parts or [""]
        spellings = (name, unquote(name), _UPLOAD_PREFIX.sub("", unquote(name)))
        candidates = next(filter(None, map(self._pictures_named, spellings)), [])
        if len(candidates) < 2:
            return candidates[0] if candidates else None

        def fit(picture: Path) -> tuple[int, ...]:
            own, labels = self.folders_of(picture), self.folders_of(label_file)
            return (
                common_length(own[::-1], folders[::-1]),
                not _MASKS.search(picture.parent.name),
                split is not None and split_of(own) == split,
                common_length(own, labels),
                len({*own} & {*labels, label_file.stem}),
                picture.name == name,
                -len(own),
            )

        first, second, *_ = sorted(candidates, key=fit, reverse=True)
        if fit(first) == fit(second) and not filecmp.cmp(first, second):
            raise DusknetError(f"{label_file}: its picture may be {first} or {second}; rename or move one")
        return first

    def _pictures_named(self, name: str) -> list[Path]:
        """The pictures of this name in any case and with any suffix, since pictures are often converted."""
        stem, suffix = os.path.splitext(folded(name))  # noqa: PTH122
        return self._by_stem.get(stem if suffix in PICTURE_SUFFIXES else stem + suffix, [])

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        index = defaultdict(list)
        for picture in self.pictures:
            index[folded(picture.stem)].append(picture)
        return index


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """How many parts two paths have in common, from the start."""
    return len(list(itertools.takewhile(bool, map(str.__eq__, first, second))))
