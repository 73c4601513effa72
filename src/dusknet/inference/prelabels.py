"""Pre-labelling: a model's detections as a dataset, for a person to review."""

import hashlib
import io
import re
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from dusknet.data.conversion import check_free, write_dataset
from dusknet.data.datasets import DetectorSample
from dusknet.errors import DusknetError, naming
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.labels import Labels
from dusknet.inference.selection import Classes, class_ids
from dusknet.inference.streaming import Frame
from dusknet.vision.boxes import corners
from dusknet.vision.detections import Detections
from dusknet.vision.pictures import decode_and_tell_if_turned, to_pillow, with_channels

_NOTICE = "A model made these labels. Review them before you train or score on them.\n"


class LabelWriter(AbstractContextManager["LabelWriter"]):
    """A new dataset of the frames that are added. It is written on exit, after an interruption too.

    Its classes are `names`, the model's, or only those of `classes`, counted from 0 again.
    """

    def __init__(self, folder: PathLike, format: str, names: Sequence[str], classes: Classes = None) -> None:
        self.folder, self._format = user_path(folder), format
        self._ids = {old: new for new, old in enumerate(class_ids(classes, names))}
        self._names = [names[index] for index in self._ids]
        if format not in ("yolo", "voc", "coco"):
            raise DusknetError(f"the format is {format}; it must be yolo, voc or coco")
        if format != "yolo" and len(set(self._names)) < len(self._names):
            raise DusknetError(f"two classes have the same name, which {format} would merge; give others with --names")
        check_free(self.folder)
        with naming(self.folder, "write"):
            (parent := self.folder.resolve().parent).mkdir(parents=True, exist_ok=True)
            self._staging = tempfile.TemporaryDirectory(prefix=".", dir=parent)
        self._samples: dict[Path, DetectorSample] = {}

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, frame: Frame) -> None:
        """Adds a picture with its boxes. A frame that repeats an earlier one exactly is left out."""
        path = frame.source if isinstance(frame.source, Path) and _can_be_copied(frame) else self._stage(frame)
        self._samples.setdefault(path, DetectorSample(path, self._labels(frame.detections)))

    def __exit__(self, *_: object) -> None:
        with self._staging:
            if self._samples:
                write_dataset(self.folder, self._format, self._names, {"train": list(self._samples.values())})
                (self.folder / "README.md").write_text(_NOTICE)
                if self._format == "yolo":  # LabelImg looks for the names beside the labels
                    self._write_names(self.folder / "labels" / "train" / "classes.txt")

    def _write_names(self, path: Path) -> None:
        if not path.exists():  # it may be the label file of classes.jpg
            path.write_text("".join(f"{name}\n" for name in self._names), "utf-8", "surrogateescape")

    def _labels(self, found: Detections) -> Labels:
        """The boxes of the dataset's classes, clipped to the picture, without those that are under a pixel wide."""
        start, end = np.hsplit(corners(found.relative).clip(0, 1), 2)
        ids = np.array([self._ids.get(index, -1) for index in found.class_id.tolist()])
        labels = np.column_stack([ids, (start + end) / 2, end - start]).astype(np.float32)
        kept: Labels = labels[(ids >= 0) & ((end - start) * found.size >= 1).all(1)]
        return kept

    def _stage(self, frame: Frame) -> Path:
        """Saves a frame's pixels as a JPEG, in a folder named by its hash, in which a repeat finds the first one."""
        content = io.BytesIO()
        to_pillow(with_channels(frame.image, 3)).save(content, "JPEG", quality=95)
        folder = Path(self._staging.name, hashlib.sha256(content.getbuffer()).hexdigest()[:20])
        with naming(self.folder, "write"):
            if not folder.exists():
                folder.mkdir()
                (folder / f"{_stem(frame)}.jpg").write_bytes(content.getbuffer())
            return next(folder.iterdir())


def _can_be_copied(frame: Frame) -> bool:
    """Whether the frame's file has just its pixels, in a form that every labelling tool shows alike."""
    path = Path(frame.source or "")
    is_plain = path.suffix.lower() in (".jpg", ".jpeg", ".png") and path.is_file()
    return is_plain and not (frame.moment or frame.is_blurred or decode_and_tell_if_turned(path))


def _stem(frame: Frame) -> str:
    name = Path(frame.source or "picture").stem
    stem = name if isinstance(frame.source, Path) else "-".join(re.findall(r"\w+", name)) or "picture"
    return f"{stem}-{frame.moment.number + 1:06}" if frame.moment else stem
