"""The pictures and labels that a .data file leads to. Everything is found and checked before any long work."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet.data.findings import Findings
from dusknet.errors import DusknetError, suggestion, warn
from dusknet.formats.cfg import read_data
from dusknet.formats.files import locate
from dusknet.formats.labels import Labels, read_labels
from dusknet.formats.names import names_file, read_names
from dusknet.vision.sources import pictures_under, read_list

_KEYS = (
    *("train", "valid", "names", "labels", "classes", "backup", "top", "saveweights", "savelast"),
    *("eval", "results", "difficult", "map", "leaves", "test"),
)


class Boxed(NamedTuple):
    path: Path
    labels: Labels


class Classed(NamedTuple):
    path: Path
    class_id: int


class DataFile:
    def __init__(self, path: Path, encoding: str = "utf-8", names: Path | None = None) -> None:
        self.path, self._encoding = path, encoding
        self.options = read_data(path, encoding)
        for key, line in self.options.items():
            if key not in _KEYS:
                warn(f"{line.place}: a .data file has no key {key}{suggestion(key, _KEYS)}")
        has_names = "names" in self.options or "labels" in self.options
        self.names_file = names or (names_file(path, self.options) if has_names else None)

    def names(self, classes: int | None) -> list[str]:
        """As many as the network has classes. Without a file of names, classes are their numbers."""
        stated = self.count("classes")
        if stated and classes and stated != classes:
            problem = f"classes={stated}, but the cfg has {classes}; dusknet new writes a cfg that fits the data"
            raise self.options["classes"].error(problem)
        if self.names_file:
            return read_names(self.names_file, classes or stated, self._encoding)
        if not (count := classes or stated):
            raise DusknetError(f"{self.path}: add a line names = FILE, or classes = N")
        return [str(index) for index in range(count)]

    def count(self, key: str) -> int | None:
        if (line := self.options.get(key)) and not re.fullmatch(r"[1-9][0-9]{0,8}", line.text.strip("\"'")):
            raise line.error(f"{key} must be a whole number, 1 or more")
        return int(line.text.strip("\"'")) if line else None

    @property
    def backup(self) -> Path:
        return locate(self.options["backup"]) if "backup" in self.options else Path("backup")

    def pictures(self, key: str, findings: Findings | None = None) -> list[Path]:
        """`key` names a list of pictures, or a folder. Faults go to `findings`, or else raise."""
        if key not in self.options:
            raise DusknetError(f"{self.path}: add a line {key} = LIST, which names a list or a folder of pictures")
        source = locate(self.options[key])
        if not source.exists():
            raise self.options[key].error(f"{source} does not exist")
        paths = pictures_under(source) if source.is_dir() else read_list(source)
        if not paths:
            raise self.options[key].error(f"{source} has no pictures")
        exists = [path.is_file() for path in paths]
        with _gathering(findings) as found:
            for path in itertools.compress(paths, np.logical_not(exists)):
                found.errors["missing pictures"].append(f"{source}: {path} does not exist")
        return list(itertools.compress(paths, exists))

    def boxed(self, key: str, classes: int | None, findings: Findings | None = None) -> list[Boxed]:
        """A picture without a label file has no objects."""
        with _gathering(findings) as found:
            samples = [Boxed(path, _labels_of(path, classes, found)) for path in self.pictures(key, found)]
            if not found.errors and not any(len(sample.labels) for sample in samples):
                places = " or ".join(map(str, label_paths(samples[0].path)))
                problem = f"no picture has any label; those of {samples[0].path} belong in {places}"
                found.errors["lists without labels"].append(str(self.options[key].error(problem)))
        return samples

    def classed(self, key: str, names: Sequence[str], findings: Findings | None = None) -> list[Classed]:
        finder, samples = _ClassFinder(names), []
        with _gathering(findings) as found:
            for path in self.pictures(key, found):
                try:
                    samples.append(Classed(path, finder.class_of(path)))
                except DusknetError as error:
                    found.errors["pictures without one class"].append(str(error))
        return samples


@contextmanager
def _gathering(findings: Findings | None) -> Iterator[Findings]:
    """The caller's findings, or new ones that are settled at the end."""
    yield (found := findings or Findings())
    if findings is None:
        found.settle()


def _labels_of(picture: Path, classes: int | None, found: Findings) -> Labels:
    try:
        if file := next(filter(Path.is_file, label_paths(picture)), None):
            return read_labels(file, classes, lambda error: found.errors[error.kind].append(str(error)))
        found.warnings["pictures that have no label file and count as background"].append(str(picture))
    except DusknetError as error:
        found.errors["unreadable label files"].append(str(error))
    return np.zeros((0, 5), np.float32)


def label_paths(picture: Path) -> Iterator[Path]:
    """Beside the picture, or at the same place under a folder `labels`."""
    beside = picture.with_suffix(".txt")
    yield beside
    parts = beside.parts
    for index in reversed(range(len(parts) - 1)):
        if parts[index].lower() in ("images", "jpegimages"):
            yield Path(*parts[:index], "labels", *parts[index + 1 :])


class _ClassFinder:
    """A picture's class is its folder's name, or a whole word of its own name, or a folder further up."""

    def __init__(self, names: Sequence[str]) -> None:
        self._ids = {name: index for index, name in enumerate(names)}

    def class_of(self, path: Path) -> int:
        if path.parent.name in self._ids:
            return self._ids[path.parent.name]
        words = list(re.finditer(r"[^\W_]+", path.stem))
        runs = {path.stem[a.start() : b.end()] for i, a in enumerate(words) for b in words[i:]} & self._ids.keys()
        named = sorted(run for run in runs if not any(run != longer and run in longer for longer in runs))
        if len(named) > 1:
            raise DusknetError(f"{path}: its name has the classes {' and '.join(named)}; put it in its class's folder")
        for name in (*named, *reversed(path.parent.parts)):
            if name in self._ids:
                return self._ids[name]
        raise DusknetError(f"{path}: neither its name nor a folder above it is a class; put it in its class's folder")
