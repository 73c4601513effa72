"""Datasets of YOLO text labels that have no .data file."""

import os
from collections import defaultdict
from pathlib import Path

from dusknet.data.datasets import SPLITS, DetectorSample, Request
from dusknet.data.exports import Export
from dusknet.data.findings import Findings
from dusknet.data.folder import Folder
from dusknet.data.picture_lists import existing_pictures, inside, label_file, labels_of, unused_label_files
from dusknet.errors import DusknetError
from dusknet.formats.data_yaml import find_source, stated_sources
from dusknet.formats.names import listed_names, read_names, read_yaml
from dusknet.formats.split_names import split_named
from dusknet.vision.sources import PICTURE_SUFFIXES, pictures_under, read_list

_MOST_UNNAMED_CLASSES = 10_000


class _YoloSet(Export):
    format = "YOLO"

    def _detector_samples(self, pictures: list[Path], classes: int | None, found: Findings) -> list[DetectorSample]:
        return [DetectorSample(path, labels_of(path, classes, found)) for path in pictures]

    def _listed(self, source: Path, roots: list[Path]) -> list[Path]:
        """The pictures of a folder or a list, or the one picture."""
        if source.suffix.lower() in PICTURE_SUFFIXES:
            return [source]
        if not source.is_dir():
            listed = [inside(source.parent, picture) for picture in read_list(source)]
            return list(existing_pictures(listed, source, [source.parent, *roots], {}, self._opening))
        self._note_unused_labels(source, pictures := pictures_under(source))
        return pictures

    def _note_unused_labels(self, folder: Path, pictures: list[Path]) -> None:
        for file in unused_label_files(folder, pictures):
            self._opening.warnings["label files whose picture is missing or of an unknown format"].append(str(file))


class YamlSet(_YoloSet):
    """A data.yaml."""

    def __init__(self, request: Request, file: Path) -> None:
        super().__init__(request)
        stored, listed = read_yaml(file, request.encoding), defaultdict[str, list[Path]](list)
        if "names" in stored:
            self._names = self._names or read_names(file, None, request.encoding)
        elif not str(stored["nc"]).isdecimal() or not 0 < float(stored["nc"]) <= _MOST_UNNAMED_CLASSES:
            raise DusknetError(f"{file}: add the classes, as in names: [cat, dog]")
        self._names = self._names or list(map(str, range(int(stored["nc"]))))
        for split, entries in stated_sources(stored, file).items():
            for entry in entries:
                if source := find_source(entry, stored, file):
                    listed[split] += self._listed(source, [file.parent])
                elif split == "train" and len(entries) > 1:
                    raise DusknetError(f"{file}: {entry} does not exist; correct the path")
                else:  # Roboflow names all three splits, even those without pictures
                    self._opening.warnings["splits whose folder is missing"].append(f"{entry} in {file}")
        if not listed:
            raise DusknetError(f"{file}: none of the folders or lists that it names exists; correct the paths")
        self._set_splits(listed)


class LabelFolder(_YoloSet):
    """Pictures with their label files, split by lists such as train.txt or else by the names of their folders."""

    def __init__(self, request: Request, folder: Folder) -> None:
        super().__init__(request)
        listed: dict[str, list[Path]] = defaultdict(list)
        labels = {picture: label_file(picture) for picture in folder.pictures}
        labelled_folders = {picture.parent for picture, file in labels.items() if file}
        for file in folder.with_suffix(".txt"):
            if file.parent == folder.root and (split := split_named(file.stem)) and file not in labels.values():
                listed[split] += self._listed(file, [])
        if "train" not in listed:
            self._note_unused_labels(folder.root, folder.pictures)
            taken = {os.path.realpath(picture) for pictures in listed.values() for picture in pictures}
            for picture in folder.pictures:
                if picture.parent not in labelled_folders:
                    self._opening.warnings["pictures that are left out, as their folder has no labels"].append(
                        str(picture)
                    )
                elif not taken or os.path.realpath(picture) not in taken:
                    listed[folder.split_of(picture) or "train"].append(picture)
        self._set_splits(listed)
        self._names = self._names or names_in(folder, request.encoding) or self._numbers()

    def _numbers(self) -> list[str]:
        """Names for classes that have none: their numbers, up to the highest in any label."""
        self._opening.warnings["datasets without a classes.txt, whose classes are numbers"].append(str(self.path))
        pictures = (picture for split in SPLITS for picture in self._pictures.get(split, ()))
        last = max(labels_of(each, _MOST_UNNAMED_CLASSES, Findings(""))[:, 0].max(initial=0) for each in pictures)
        return list(map(str, range(int(last) + 1)))


def names_in(folder: Folder, encoding: str) -> list[str]:
    """The names in a folder's classes.txt, _darknet.labels or the like. Where there are several, they must agree."""
    files = folder.with_suffix(".names", ".labels", "classes.txt") or folder.with_suffix("labels.txt", "names.txt")
    if not (lists := {file: listed_names(file, encoding) for file in files}):
        return []
    longest = max(lists, key=lambda file: len(lists[file]))
    for file, names in lists.items():
        if names != lists[longest][: len(names)]:  # LabelImg adds a class only to the folder where it is first used
            raise DusknetError(f"{file} and {longest} list different classes; choose one with --names")
    return [name or str(index) for index, name in enumerate(lists[longest])]
