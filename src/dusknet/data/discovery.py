"""Opens a dataset: finds out which format a file, a folder or a zip is in."""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dusknet.data.annotated_sets import AnnotatedSet, VocSet
from dusknet.data.data_file import DataFile
from dusknet.data.datasets import Dataset, Request, quoted
from dusknet.data.exports import ClassFolders, class_places
from dusknet.data.folder import Folder
from dusknet.data.picture_lists import label_file
from dusknet.data.yolo_sets import LabelFolder, YamlSet
from dusknet.errors import DusknetError, naming
from dusknet.formats.annotations import Document, read_json, read_xml
from dusknet.formats.archives import unpacked
from dusknet.formats.cfg import read_data
from dusknet.formats.coco import is_coco, parse_coco
from dusknet.formats.cvat import is_cvat, parse_cvat
from dusknet.formats.data_yaml import is_data_yaml
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.label_studio import is_label_studio, parse_label_studio
from dusknet.formats.names import read_yaml
from dusknet.formats.voc import is_voc, parse_voc

_KNOWN = "a .data file, a data.yaml, YOLO text labels, Pascal VOC, COCO, CVAT, Label Studio, or a folder for each class"
_MOST_READINGS_SHOWN = 6
_OTHER_COCO_TASKS = ("person_keypoints_", "captions_", "stuff_", "panoptic_", "labels_", "image_info_")
"""How the files begin in which COCO describes the pictures of instances_*.json again."""


class _Format(NamedTuple):
    """A format whose boxes are in pixels."""

    key: str
    name: str
    suffix: str
    recognises: Callable[[Any], bool]
    parse: Callable[[Any, Path], Document]
    dataset: type[AnnotatedSet] = AnnotatedSet


_FORMATS = (
    _Format("voc", "Pascal VOC", ".xml", is_voc, parse_voc, VocSet),
    _Format("coco", "COCO", ".json", is_coco, parse_coco),
    _Format("cvat", "CVAT", ".xml", is_cvat, parse_cvat),
    _Format("label-studio", "Label Studio", ".json", is_label_studio, parse_label_studio),
)
_KEYS = ("darknet", "yolo", *(format.key for format in _FORMATS), "folders")


class _Reading(NamedTuple):
    """One way to read a folder."""

    key: str
    evidence: Path
    open: Callable[[], Dataset]


def open_dataset(data: PathLike, encoding: str = "utf-8", names: Path | None = None, exif: bool = True) -> Dataset:
    """The dataset in a file, a folder or a zip. `FOLDER::voc` chooses the format, where a folder has several."""
    request = Request(user_path(data), encoding, names, exif)
    stem, separator, key = str(request.path).rpartition("::")
    path, key = (Path(stem), key) if separator and key in _KEYS else (request.path, "")
    with naming(path):
        path.stat()
    suffix = "" if path.is_dir() else path.suffix.lower()
    if path.is_dir() or suffix == ".zip":
        return _open_folder(request, path, Folder(unpacked(path) if suffix else path), key)
    if suffix in (".yaml", ".yml"):
        if not is_data_yaml(read_yaml(path, encoding)):
            raise DusknetError(f"{path}: a data.yaml needs the keys train and names")
        return YamlSet(request, path)
    if suffix in (".json", ".xml"):
        is_apart = os.path.abspath(path.parent).lower().endswith(("annotations", "labels"))  # noqa: PTH100
        return open_label_file(
            request, path, Folder(Path(os.path.normpath(path.parent / "..")) if is_apart else path.parent)
        )
    return DataFile(request)


def open_label_file(request: Request, path: Path, folder: Folder) -> Dataset:
    """The dataset that one JSON or XML file makes of a folder's pictures."""
    errors: list[str] = []
    for reading in _annotated_readings(request, folder, [path], errors):
        return reading.open()
    expected = "COCO's, with images, annotations and categories, nor Label Studio's"
    raise DusknetError(errors[0] if errors else f"{path}: this is neither {expected}, nor CVAT's")


def _open_folder(request: Request, path: Path, folder: Folder, key: str) -> Dataset:
    errors: list[str] = []
    readings = [
        *_text_readings(request, folder, key, errors),
        *_annotated_readings(request, folder, folder.with_suffix(".xml", ".json"), errors),
    ]
    if (key == "folders" or not (readings or errors)) and class_places(folder):
        readings.append(_Reading("folders", path, lambda: ClassFolders(request, folder)))
    match [reading for reading in readings if key in ("", reading.key)]:
        case [reading]:
            return reading.open()
        case []:
            problem = (
                f"no {key or 'labelled'} {'labels' if key else 'pictures'} were found in it; dusknet reads {_KNOWN}"
            )
            raise DusknetError(errors[0] if errors else f"{path}: {problem}")
        case several:
            keys, several = [reading.key for reading in several], several[:_MOST_READINGS_SHOWN]
            ways = " or ".join(f"as {reading.key} ({reading.evidence})" for reading in several)
            choices = (f"{path}::{each.key}" if keys.count(each.key) == 1 else each.evidence for each in several)
            raise DusknetError(f"{path}: it can be read {ways}; give {' or '.join(map(quoted, choices))} in its place")


def _text_readings(request: Request, folder: Folder, key: str, errors: list[str]) -> Iterator[_Reading]:
    """The readings as YOLO text labels: by a .data file or a data.yaml, or without either by the labels alone."""
    readings = []
    for file in folder.with_suffix(".data"):
        with suppress(DusknetError):  # other programs use this suffix too
            if {"train", "valid", "test"} & read_data(file, request.encoding).keys():
                readings.append(_Reading("darknet", file, functools.partial(DataFile, request, file)))
    for file in folder.with_suffix(".yaml", ".yml"):
        try:
            if is_data_yaml(read_yaml(file, request.encoding)):
                readings.append(_Reading("yolo", file, functools.partial(YamlSet, request, file)))
        except DusknetError as error:
            if file.stem.startswith("data"):
                raise
            errors.append(str(error))
    yield from readings
    if not any(key in ("", reading.key) for reading in readings):
        # Asking the disk about every picture would be slow for a large set in another format.
        stems = {file.stem for file in folder.with_suffix(".txt")}
        pictures = (each for each in folder.pictures if each.stem in stems or folder.root.name == "images")
        if first := next(filter(None, map(label_file, pictures)), None):
            yield _Reading("yolo", first, lambda: LabelFolder(request, folder))


def _annotated_readings(request: Request, folder: Folder, files: list[Path], errors: list[str]) -> Iterator[_Reading]:
    """A reading for each format that the XML and JSON `files` are in. Those that cannot be read go to `errors`."""
    documents: dict[_Format, dict[Path, Document]] = {format: {} for format in _FORMATS}
    unreadable: dict[str, list[str]] = {".xml": [], ".json": []}
    has_instances = any(file.name.startswith("instances_") for file in files)
    for file in files:
        if has_instances and file.name.startswith(_OTHER_COCO_TASKS):
            continue
        suffix = file.suffix.lower()
        try:
            stored = (read_xml if suffix == ".xml" else read_json)(file, request.encoding)
            for format in _FORMATS:
                if format.suffix == suffix and format.recognises(stored):
                    documents[format][file] = format.parse(stored, file)
        except DusknetError as error:
            unreadable[suffix].append(str(error))
            errors.append(str(error))
    for format, found in documents.items():
        if found:
            opener = functools.partial(format.dataset, request, folder, format.name, found, unreadable[format.suffix])
            yield _Reading(format.key, next(iter(found)), opener)
