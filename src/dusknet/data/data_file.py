"""The classes, pictures and labels that a .data file leads to. All are found and checked before any long work."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from dusknet.data.class_finder import ClassFinder
from dusknet.data.datasets import SPLITS, ClassifierSample, Dataset, DetectorSample, Request
from dusknet.data.findings import Findings
from dusknet.data.picture_lists import existing_pictures, inside, labels_of, unused_label_files
from dusknet.errors import DusknetError, naming, suggestion, warn
from dusknet.formats.cfg import read_data
from dusknet.formats.files import locate
from dusknet.formats.labels import label_paths
from dusknet.formats.names import fit_names, listed_names, names_in_use, names_line, read_names
from dusknet.formats.relocation import find_named
from dusknet.vision.sources import pictures_under, read_list

_KEYS = (
    *("train", "valid", "names", "labels", "classes", "backup", "top", "saveweights", "savelast"),
    *("eval", "results", "difficult", "map", "leaves", "test"),
)
_MOST_CLASSES = 1_000_000


class DataFile(Dataset):
    """A .data file."""

    format = "Darknet"

    def __init__(self, request: Request, file: Path | None = None) -> None:
        """`file` is the .data file, where the request names the folder or zip that holds it."""
        super().__init__(request)
        self._file, self._encoding, self._given_names = file or request.path, request.encoding, request.names
        self._find = functools.cache(find_named)  # so that each line warns once
        self._origins: dict[Path, Path] = {}
        """The path by which each list and picture was named, which differs from its own if it was relocated."""
        with naming(self._file):
            if self._file.is_dir() or self._file.suffix.lower() in (".yaml", ".yml", ".json", ".zip", ".cfg"):
                raise DusknetError(
                    f"{self._file}: this is not a .data file; write one with train = FOLDER and names = FILE"
                )
        self.options = read_data(self._file, request.encoding)
        self._is_export = file is not None
        for key in {*SPLITS, "names", "labels"} & self.options.keys() if file else ():
            own = inside(self._file.parent, Path(self.options[key].text.strip("\"'").replace("\\", "/")))
            self.options[key] = self.options[key]._replace(text=str(own))
        self.splits = tuple(split for split in SPLITS if split in self.options)
        self.is_classifier = "labels" in self.options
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
        is_whole = "labels" in self.options and self._file.suffix.lower() == ".data" and not self._given_names
        return self._file if is_whole else self.names_file

    def names(self, classes: int | None = None, cfg: Path | None = None) -> list[str]:
        """A name for each of the `classes` of the network in `cfg`. Without a file, classes are their numbers.

        Where the network, classes= and the file of names disagree, the error blames the odd one out.
        """
        stated, listed = self.count("classes"), self._listed_names(classes)
        if stated and stated > _MOST_CLASSES:
            raise self.options["classes"].error(f"a dataset may have {_MOST_CLASSES:,} classes; give their number")
        named = len(fit_names(listed, stated) or fit_names(listed, classes) or fit_names(listed, None))
        if stated and named and stated != named:
            if classes == stated:
                problem = f"{named} names, but {self._file} and the cfg have {stated} classes"
                raise DusknetError(f"{self.names_file}: {problem}; give one name for each class")
            remedy = f"write classes={named}" + ("" if classes == named else ", or correct the names")
            raise self.options["classes"].error(f"classes={stated}, but {self.names_file} names {named}; {remedy}")
        if not (count := stated or named or classes):
            raise DusknetError(f"{self._file}: add a line names = FILE, or classes = N")
        self._check_class_count(count, self._file if stated else self.names_file, classes, cfg)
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

    def pictures(self, split: str, findings: Findings | None = None) -> list[Path]:
        """The pictures of the list or folder that `split` names. Faults go to `findings`, or else raise."""
        source = self.source(split)
        with self._gathering(findings) as found:
            listed = pictures_under(source) if source.is_dir() else read_list(source)
            if not listed:
                raise self.options[split].error(f"{source} has no pictures in a format that dusknet reads")
            if self._is_export and not source.is_dir():
                listed = [inside(source.parent, picture) for picture in listed]
            roots = [Path(), self._file.parent, source.parent]
            return list(existing_pictures(listed, source, roots, self._origins, found))

    def source(self, split: str) -> Path:
        """The list or folder that `split` names."""
        if split not in self.options:
            raise DusknetError(f"{self._file}: add a line {split} = LIST, which names a list or a folder of pictures")
        source, stated = self._find(self.options[split]), locate(self.options[split])
        if (origin := self._origins.setdefault(source, stated)) != stated:
            raise self.options[split].error(f"{source} cannot stand for both {origin} and {stated}; correct the paths")
        return source

    def detector_samples(
        self, split: str, classes: int | None, findings: Findings | None = None
    ) -> list[DetectorSample]:
        """A detector's samples. A picture without a label file has no objects."""
        with self._gathering(findings) as found:
            pictures = self.pictures(split, found)
            samples = [DetectorSample(path, labels_of(path, classes, found)) for path in pictures]
            if (source := self.source(split)).is_dir():
                for file in unused_label_files(source, pictures):
                    found.warnings["label files whose picture is missing or of an unknown format"].append(str(file))
            if not found.errors and not any(len(sample.labels) for sample in samples):
                places = " or ".join(map(str, label_paths(samples[0].path)))
                problem = f"no picture has any label; those of {samples[0].path} belong in {places}"
                found.errors["lists without labels"].append(str(self.options[split].error(problem)))
        return samples

    def classifier_samples(
        self, split: str, names: Sequence[str], findings: Findings | None = None
    ) -> list[ClassifierSample]:
        """A classifier's samples. Paths are searched for the lines of labels=, or without that key for `names`."""
        finder, samples = ClassFinder(self._class_labels(len(names)) or names), []
        with self._gathering(findings) as found:
            for path in self.pictures(split, found):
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

    def includes(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(locate(self.options[split]).resolve()) for split in self.splits)
