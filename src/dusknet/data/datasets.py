"""The classes, pictures and labels that a .data file leads to. All are found and checked before any long work."""

import functools
import itertools
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet.data.class_finder import ClassFinder
from dusknet.data.findings import Findings
from dusknet.data.picture_lists import existing_pictures, label_file, unused_label_files
from dusknet.errors import DusknetError, naming, suggestion, warn
from dusknet.formats.cfg import read_data
from dusknet.formats.files import locate
from dusknet.formats.labels import Labels, label_paths, read_labels
from dusknet.formats.names import fit_names, listed_names, names_in_use, names_line, read_names
from dusknet.formats.relocation import find_named
from dusknet.vision.sources import pictures_under, read_list

_KEYS = (
    *("train", "valid", "names", "labels", "classes", "backup", "top", "saveweights", "savelast"),
    *("eval", "results", "difficult", "map", "leaves", "test"),
)
_MOST_CLASSES = 1_000_000


class DetectorSample(NamedTuple):
    """A detector's sample: a picture and its boxes."""

    path: Path
    labels: Labels


class ClassifierSample(NamedTuple):
    """A classifier's sample: a picture and its class."""

    path: Path
    class_id: int


class DataFile:
    """A .data file. The file `names`, if given, takes the place of its names=."""

    def __init__(self, path: Path, encoding: str = "utf-8", names: Path | None = None) -> None:
        self.path, self._encoding, self._given_names = path, encoding, names
        self._find = functools.cache(find_named)  # so that each line warns once
        self._origins: dict[Path, Path] = {}
        """The path by which each list and picture was named, which differs from its own if it was relocated."""
        with naming(path):
            if path.is_dir() or path.suffix.lower() in (".yaml", ".yml", ".json", ".zip", ".cfg"):
                raise DusknetError(f"{path}: this is not a .data file; write one with train = FOLDER and names = FILE")
        self.options = read_data(path, encoding)
        for key, line in self.options.items():
            if key not in _KEYS:
                warn(f"{line.place}: a .data file has no key {key}{suggestion(key, _KEYS)}")

    @functools.cached_property
    def names_file(self) -> Path | None:
        """The file of the names to display."""
        line = names_line(self.options)
        return self._given_names or (self._find(line) if line else None)

    @property
    def model_names(self) -> Path | None:
        """The `names` argument for loading a model. A classifier's .data file also says how many names count."""
        is_whole = "labels" in self.options and self.path.suffix.lower() == ".data" and not self._given_names
        return self.path if is_whole else self.names_file

    def names(self, classes: int | None, cfg: Path | None = None) -> list[str]:
        """A name for each of the `classes` of the network in `cfg`. Without a file, classes are their numbers.

        Where the network, classes= and the file of names disagree, the error blames the odd one out.
        """
        stated, listed = self.count("classes"), self._listed_names(classes)
        if stated and stated > _MOST_CLASSES:
            raise self.options["classes"].error(f"a dataset may have {_MOST_CLASSES:,} classes; give their number")
        named = len(fit_names(listed, stated) or fit_names(listed, classes) or fit_names(listed, None))
        if stated and named and stated != named:
            if classes == stated:
                problem = f"{named} names, but {self.path} and the cfg have {stated} classes"
                raise DusknetError(f"{self.names_file}: {problem}; give one name for each class")
            remedy = f"write classes={named}" + ("" if classes == named else ", or correct the names")
            raise self.options["classes"].error(f"classes={stated}, but {self.names_file} names {named}; {remedy}")
        if not (count := stated or named or classes):
            raise DusknetError(f"{self.path}: add a line names = FILE, or classes = N")
        if classes and classes != count:
            source = self.path if stated else self.names_file
            remedy = f"; for a cfg that fits, run: {self.refit_command(cfg)}" if cfg else ""
            raise DusknetError(f"{cfg or 'the cfg'}: it has {classes} classes, but {source} has {count}{remedy}")
        return fit_names(listed, count) or [str(index) for index in range(count)]

    def _listed_names(self, classes: int | None) -> list[str]:
        if self.names_file is None:
            return []
        if self.names_file.suffix.lower() == ".data":
            return read_names(self.names_file, None, self._encoding)
        return listed_names(self.names_file, self._encoding, names_in_use(self.options, classes))

    def count(self, key: str) -> int | None:
        """The value of a key that holds a whole number, if the key is there."""
        if (line := self.options.get(key)) and not re.fullmatch(r"[1-9][0-9]{0,8}", line.text.strip("\"'")):
            raise line.error(f"{key} must be a whole number, 1 or more")
        return int(line.text.strip("\"'")) if line else None

    @property
    def backup(self) -> Path:
        return locate(self.options["backup"]) if "backup" in self.options else Path("backup")

    def pictures(self, key: str, findings: Findings | None = None) -> list[Path]:
        """The pictures of the list or folder that `key` names. Faults go to `findings`, or else raise."""
        source = self.source(key)
        with self._gathering(findings) as found:
            listed = pictures_under(source) if source.is_dir() else read_list(source)
            if not listed:
                raise self.options[key].error(f"{source} has no pictures in a format that dusknet reads")
            roots = [Path(), self.path.parent, source.parent]
            return list(existing_pictures(listed, source, roots, self._origins, found))

    def source(self, key: str) -> Path:
        """The list or folder that `key` names."""
        if key not in self.options:
            raise DusknetError(f"{self.path}: add a line {key} = LIST, which names a list or a folder of pictures")
        source, stated = self._find(self.options[key]), locate(self.options[key])
        if (origin := self._origins.setdefault(source, stated)) != stated:
            raise self.options[key].error(f"{source} cannot stand for both {origin} and {stated}; correct the paths")
        return source

    def detector_samples(self, key: str, classes: int | None, findings: Findings | None = None) -> list[DetectorSample]:
        """A detector's samples. A picture without a label file has no objects."""
        with self._gathering(findings) as found:
            pictures = self.pictures(key, found)
            samples = [DetectorSample(path, _labels_of(path, classes, found)) for path in pictures]
            if (source := self.source(key)).is_dir():
                for file in unused_label_files(source, pictures):
                    found.warnings["label files whose picture is missing or of an unknown format"].append(str(file))
            if not found.errors and not any(len(sample.labels) for sample in samples):
                places = " or ".join(map(str, label_paths(samples[0].path)))
                problem = f"no picture has any label; those of {samples[0].path} belong in {places}"
                found.errors["lists without labels"].append(str(self.options[key].error(problem)))
        return samples

    def classifier_samples(
        self, key: str, names: Sequence[str], findings: Findings | None = None
    ) -> list[ClassifierSample]:
        """A classifier's samples. Paths are searched for the lines of labels=, or without that key for `names`."""
        finder, samples = ClassFinder(self._class_labels(len(names)) or names), []
        with self._gathering(findings) as found:
            for path in self.pictures(key, found):
                try:
                    samples.append(ClassifierSample(path, finder.class_of(path)))
                except DusknetError as error:
                    found.errors["pictures without one class"].append(str(error))
        return samples

    def _class_labels(self, classes: int) -> list[str]:
        if "labels" not in self.options:
            return []
        path = self._find(self.options["labels"])
        listed = listed_names(path, self._encoding, names_in_use(self.options, classes))
        if labels := fit_names(listed, classes):
            return labels
        raise DusknetError(f"{path}: {len(fit_names(listed, None))} labels for {classes} classes; give one for each")

    def command(self, name: str, *arguments: object) -> str:
        """A dusknet command on this data, quoted for the user to type."""
        words = ["dusknet", name, self.path, *arguments]
        words += ["--names", self._given_names] if self._given_names else []
        words += ["--encoding", self._encoding] if self._encoding != "utf-8" else []
        return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])

    def refit_command(self, cfg: Path) -> str:
        """The `dusknet new` command that fits `cfg` to this data, under a name that is free."""
        outs = (Path(f"{cfg.stem}-{number}.cfg") for number in itertools.count(2))
        return self.command("new", "--cfg", cfg, "--out", next(itertools.filterfalse(os.path.lexists, outs)))

    @contextmanager
    def _gathering(self, findings: Findings | None) -> Iterator[Findings]:
        """The caller's findings, or new ones that raise or warn when the block ends."""
        yield (found := findings or Findings(self.command("check")))
        if findings is None:
            found.raise_or_warn()


def _labels_of(picture: Path, classes: int | None, found: Findings) -> Labels:
    try:
        if file := label_file(picture):
            return read_labels(file, classes, lambda error: found.errors[error.kind].append(str(error)))
        found.warnings["pictures that have no label file and count as background"].append(str(picture))
    except DusknetError as error:
        found.errors["unreadable label files"].append(str(error))
    return np.zeros((0, 5), np.float32)
