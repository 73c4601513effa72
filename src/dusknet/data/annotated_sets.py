"""Datasets whose boxes are in pixels, under their classes' names: VOC, COCO, CVAT's and Label Studio's."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dusknet.data.datasets import SPLITS, DetectorSample, Request
from dusknet.data.exports import Export
from dusknet.data.findings import Findings
from dusknet.data.folder import Folder
from dusknet.data.pixel_boxes import to_samples
from dusknet.data.yolo_sets import names_in
from dusknet.errors import DusknetError
from dusknet.formats.annotations import Annotation, Document, read_json
from dusknet.formats.coco import parse_coco
from dusknet.formats.names import folded
from dusknet.formats.split_names import split_in, split_named
from dusknet.formats.voc import read_image_set, read_label_map

Placed = tuple[Path, Annotation, str | None]
"""An annotation between its label file and its split, if that is known."""


class AnnotatedSet(Export):
    """Label files of one format, and the pictures that they name. A picture that none names is left out."""

    def __init__(
        self, request: Request, folder: Folder, format: str, documents: Mapping[Path, Document], errors: Sequence[str]
    ) -> None:
        """`errors` are those of the label files that could not be read."""
        super().__init__(request)
        self.format, self._folder, self._documents = format, folder, documents
        self.annotations: dict[Path, Annotation] = {}
        for error in errors:
            self._opening.errors["unreadable label files"].append(error)
        listed, sources = defaultdict(list), dict[Path, Path]()
        for file, annotation, split in self._placed():
            if not (picture := self._picture(file, annotation, split)):
                continue
            first = sources.setdefault(picture, file)
            if self.annotations.setdefault(picture, annotation).boxes != annotation.boxes:
                problem = f"{picture} has different labels in {first} and {file}; give the right file alone as DATA"
                self._opening.errors["pictures that are labelled twice"].append(problem)
            listed[split or folder.split_of(picture)].append(picture)
        placed = {picture for split in SPLITS for picture in listed[split]}
        listed["train"] += [picture for picture in listed[None] if picture not in placed]
        labelled_folders = {picture.parent for picture in sources}
        for picture in folder.pictures:
            if picture not in sources and picture.parent in labelled_folders:
                self._opening.warnings["pictures that are left out, as no label file names them"].append(str(picture))
        for picture in listed["unlisted"]:
            self._opening.warnings["pictures that are left out, as no split's list has them"].append(str(picture))
        self._set_splits({split: sorted(listed[split], key=os.fspath) for split in SPLITS})
        used = {box.name for annotation in self.annotations.values() for box in annotation.boxes}
        self._names = self._names or list(dict.fromkeys([*self._declared(used), *sorted(used)]))
        for name in sorted(used.difference(self._names)):
            self._opening.warnings[f"classes that are left out, as {request.names} lacks them"].append(name)
        if not self._names:
            self._opening.raise_or_warn()
            raise DusknetError(f"{self.path}: its {format} files have no boxes or polygons")

    def _placed(self) -> Iterator[Placed]:
        for file, document in self._documents.items():
            split = split_in(file.stem) or self._folder.split_of(file)
            yield from ((file, each, split_named(each.subset) or split) for each in document.annotations)

    def _picture(self, file: Path, annotation: Annotation, split: str | None) -> Path | None:
        try:
            if picture := self._find_picture(file, annotation, split):
                return picture
            self._opening.warnings["labels whose picture is missing"].append(f"{annotation.picture} in {file}")
        except DusknetError as error:
            self._opening.errors["labels that fit two pictures"].append(str(error))
        return None

    def _find_picture(self, file: Path, annotation: Annotation, split: str | None) -> Path | None:
        return self._folder.find_picture(annotation.picture, file, split)

    def _declared(self, used: set[str]) -> list[str]:
        """The classes that the dataset lists, in its order. `used` are those that its boxes have."""
        return [name for document in self._documents.values() for name in document.names]

    def _detector_samples(self, pictures: list[Path], classes: int | None, found: Findings) -> list[DetectorSample]:
        annotations = {picture: self.annotations[picture] for picture in pictures}
        return to_samples(annotations, self._names, self.request.exif, found)


class VocSet(AnnotatedSet):
    """Pascal VOC files. Each belongs to the picture of its own name, since the name inside it is often stale."""

    def _placed(self) -> Iterator[Placed]:
        image_sets = self._image_sets()
        for file, (_, (annotation,)) in self._documents.items():
            root = next((root for root in image_sets if root == file.parts[: len(root)]), ())
            lists = image_sets.get(root, {})
            names = {folded("/".join([*file.parts[len(root) + 1 : -1], file.stem])), folded(file.stem)}
            splits = [split for split, listed in lists.items() if not names.isdisjoint(listed)]
            for split in splits or ["unlisted" if {"train", None} & lists.keys() else self._folder.split_of(file)]:
                yield file, annotation, split

    def _image_sets(self) -> dict[tuple[str, ...], dict[str | None, set[str]]]:
        """The names in each split's list, by the path of the set that has it. Under None are the unsplit ones."""
        files = [file for file in self._folder.with_suffix(".txt") if file.stem.isalpha()]
        roots = {file: file.parts[:-3] for file in files if file.parts[-3:-1] == ("ImageSets", "Main")}
        roots = roots or {file: file.parts[:-2] for file in files if file.parent.name == "ImageSets"}
        roots = roots or {file: file.parts[:-1] for file in files if file.parent == self._folder.root}
        image_sets: dict[tuple[str, ...], dict[str | None, set[str]]] = defaultdict(dict)
        for file, root in roots.items():
            split, is_unsplit = split_named(file.stem), file.stem in ("trainval", "default")
            if (split or is_unsplit) and (names := read_image_set(file, self.request.encoding)):
                image_sets[root].setdefault(None if is_unsplit else split, set()).update(map(folded, names))
        return image_sets

    def _find_picture(self, file: Path, annotation: Annotation, split: str | None) -> Path | None:
        suffix = os.path.splitext(annotation.picture)[1]  # noqa: PTH122
        for name in (file.stem + suffix, file.stem):
            if picture := self._folder.find_picture(name, file, split):
                return picture
        picture = self._folder.find_picture(annotation.picture, file, split)
        return None if picture and file.with_stem(picture.stem) in self._documents else picture

    def _declared(self, used: set[str]) -> list[str]:
        for file in self._folder.with_suffix("labelmap.txt")[:1]:
            return [
                name for name in read_label_map(file, self.request.encoding) if name != "background" or name in used
            ]
        with suppress(DusknetError):
            if used <= set(names := names_in(self._folder, self.request.encoding)):
                return names
        return []


def coco_annotations(path: Path, pictures: Sequence[Path], encoding: str) -> tuple[list[str], dict[Path, Annotation]]:
    """A COCO JSON's class names, and its annotation for each of the pictures, matched by the ends of their paths."""
    names, annotations = parse_coco(read_json(path, encoding), path)
    by_end = {PurePosixPath(each.picture.replace("\\", "/")).parts: each for each in annotations}
    by_file_name = {parts[-1:]: annotation for parts, annotation in by_end.items()}
    by_end |= by_file_name if len(by_file_name) == len(by_end) else {}

    def annotation_of(picture: Path) -> Annotation:
        parts = picture.absolute().parts
        if found := next((by_end[parts[i:]] for i in range(len(parts)) if parts[i:] in by_end), None):
            return found
        raise DusknetError(f"{path}: no image has the file_name of {picture}")

    return list(dict.fromkeys(names)), {picture: annotation_of(picture) for picture in pictures}
