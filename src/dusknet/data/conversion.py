"""Writes a detector's samples as a new dataset, in a folder of its own."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from dusknet.data.datasets import DetectorSample
from dusknet.data.pixel_boxes import to_annotation
from dusknet.errors import DusknetError, naming
from dusknet.formats.annotations import Annotation
from dusknet.formats.coco import coco_text
from dusknet.formats.data_yaml import data_yaml_text
from dusknet.formats.labels import labels_text
from dusknet.formats.names import folded
from dusknet.formats.voc import voc_text

Splits = Mapping[str, Sequence[DetectorSample]]


class _Layout:
    """Says what goes where in each format: the text of each label file, and the place of each picture's copy."""

    def __init__(self, out: Path, names: Sequence[str], splits: Splits, exif: bool) -> None:
        self._out, self._names, self._exif = out, names, exif
        taken: set[str] = set()
        self._splits = {split: {_free_name(each.path, taken): each for each in splits[split]} for split in splits}

    def darknet(self) -> Iterable[tuple[str, str | Path]]:
        """Paths are absolute, since the C program would take relative ones from the working folder."""
        root = self._out.absolute()
        options = {"classes": len(self._names), "names": root / "obj.names", "backup": "backup"}
        for split, samples in self._splits.items():
            options[split] = root / f"{split}.txt"
            yield f"{split}.txt", _lines(root / split / name for name in samples)
            for name, sample in samples.items():
                yield f"{split}/{name}", sample.path
                yield f"{split}/{name.stem}.txt", labels_text(sample.labels)
        yield "obj.names", _lines(self._names)
        yield "obj.data", _lines(f"{key} = {value}" for key, value in options.items())

    def yolo(self) -> Iterable[tuple[str, str | Path]]:
        for split, samples in self._splits.items():
            for name, sample in samples.items():
                yield f"images/{_short(split)}/{name}", sample.path
                yield f"labels/{_short(split)}/{name.stem}.txt", labels_text(sample.labels)
        yield "data.yaml", data_yaml_text(self._names, {split: f"images/{_short(split)}" for split in self._splits})

    def voc(self) -> Iterable[tuple[str, str | Path]]:
        for split, samples in self._splits.items():
            yield f"ImageSets/Main/{_short(split)}.txt", _lines(name.stem for name in samples)
            for name, sample in samples.items():
                yield f"JPEGImages/{name}", sample.path
                yield f"Annotations/{name.stem}.xml", voc_text(self._annotation(name, sample))
        yield "classes.txt", _lines(self._names)

    def coco(self) -> Iterable[tuple[str, str | Path]]:
        for split, samples in self._splits.items():
            yield from ((f"images/{_short(split)}/{name}", sample.path) for name, sample in samples.items())
            annotations = [self._annotation(name, sample) for name, sample in samples.items()]
            yield f"annotations/instances_{_short(split)}.json", coco_text(self._names, annotations)

    def _annotation(self, name: Path, sample: DetectorSample) -> Annotation:
        return to_annotation(sample, self._names, self._exif)._replace(picture=str(name))


def check_free(out: Path) -> None:
    """Refuses a folder in which a new dataset would meet other files."""
    with naming(out, "write"):
        if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
            raise DusknetError(f"{out}: this exists and is not an empty folder; choose another name")


def write_dataset(
    out: Path,
    format: str,
    names: Sequence[str],
    splits: Splits,
    exif: bool = True,
    track: Callable[[Iterable[Any], int], Iterable[Any]] = lambda items, _: items,
) -> None:
    """Writes the labels and copies of the pictures in the darknet, yolo, voc or coco format, whole or not at all."""
    check_free(out)
    if format in ("voc", "coco") and len(set(names)) < len(names):
        raise DusknetError(f"two classes have the same name, which {format} would merge; give others with --names")
    files, target = list(getattr(_Layout(out, names, splits, exif), format)()), out.resolve()
    with naming(out, "write"):
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=target) as draft:
            for name, content in track(files, len(files)):
                (path := Path(draft, name)).parent.mkdir(parents=True, exist_ok=True)
                if isinstance(content, Path):
                    shutil.copyfile(content, path)
                else:
                    path.write_text(content, "utf-8", "surrogateescape", newline="\n")
            for path in list(Path(draft).iterdir()):
                path.rename(target / path.name)


def _free_name(picture: Path, taken: set[str]) -> Path:
    """A file name whose stem no other picture has, even where case is ignored. It is added to `taken`."""
    stem, number = picture.stem, 1
    while folded(stem) in taken:
        stem = f"{picture.stem}-{(number := number + 1)}"
    taken.add(folded(stem))
    return Path(stem + picture.suffix)


def _short(split: str) -> str:
    return "val" if split == "valid" else split


def _lines(items: Iterable[object]) -> str:
    return "".join(f"{item}\n" for item in items)
