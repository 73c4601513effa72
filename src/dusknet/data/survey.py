"""Every check of a dataset. `dusknet check` shows them all, and training stops at the first error."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dusknet.data.anchors import box_sizes, is_owned
from dusknet.data.datasets import ClassifierSample, Dataset, DetectorSample
from dusknet.data.findings import Findings
from dusknet.errors import DusknetError, naming
from dusknet.graph.ops import Array
from dusknet.layers.architecture import Architecture
from dusknet.utils.prefetch import prefetching_map
from dusknet.vision.boxes import corners
from dusknet.vision.pictures import decode_and_tell_if_turned

_EDGE_TOLERANCE = 0.02
"""The share of a picture by which a box may reach past its edge without a warning."""


class _Inspection(NamedTuple):
    """What decoding a picture tells: the hash of its file, and whether it has an EXIF turn."""

    digest: bytes
    turned: bool


class Survey(Findings):
    """A dataset's names and samples, with the findings of every check on them."""

    def __init__(
        self,
        data: Dataset,
        architecture: Architecture | None,
        keys: Sequence[str],
        threads: int,
        track: Callable[[Iterable[Any], int], Iterable[Any]] = lambda items, _: items,
    ) -> None:
        """Checks the splits that `keys` names."""
        super().__init__(data.command("check", *(["--cfg", architecture.path] if architecture else [])))
        self.names = self._names(data, architecture) if architecture else data.names(None)
        self.unreadable: set[Path] = set()
        self.detector_samples: dict[str, list[DetectorSample]] = {}
        self.classifier_samples: dict[str, list[ClassifierSample]] = {}
        for key in keys:
            if architecture.heads if architecture else not data.is_classifier:
                self.detector_samples[key] = data.detector_samples(key, len(self.names), self)
                self._check_boxes(self.detector_samples[key], architecture)
            else:
                self.classifier_samples[key] = data.classifier_samples(key, self.names, self)
        self.samples = self.detector_samples | self.classifier_samples
        """The samples of either kind, under their list's key."""
        listed = [(key, sample.path) for key, samples in self.samples.items() for sample in samples]
        inspected = prefetching_map(_inspect, (path for _, path in listed), threads)
        self._check_pictures(listed, track(inspected, len(listed)))
        if architecture and "train" in self.detector_samples:
            readable = [sample for sample in self.detector_samples["train"] if sample.path not in self.unreadable]
            self._check_heads(readable, architecture, data)
        for class_id in np.flatnonzero(self.counts(keys[0]) == 0):
            self.warnings[f"classes that never occur in {keys[0]}"].append(self.names[class_id])

    def counts(self, key: str) -> Array:
        """Each class's number of boxes in a list; for a classifier, its number of pictures."""
        boxes = (class_id for sample in self.detector_samples.get(key, ()) for class_id in sample.labels[:, 0])
        class_ids = np.array([*boxes, *(sample.class_id for sample in self.classifier_samples.get(key, ()))], int)
        return np.bincount(class_ids, minlength=len(self.names))

    def _names(self, data: Dataset, architecture: Architecture) -> list[str]:
        """The class names. After an error in them, the best guess, so that the other checks can go on."""
        try:
            return data.names(architecture.classes, architecture.path)
        except DusknetError as error:
            self.errors["faults in the class names or their count"].append(str(error))
        with suppress(DusknetError):
            return data.names(None)
        return [str(index) for index in range(architecture.classes)]

    def _check_boxes(self, samples: Sequence[DetectorSample], architecture: Architecture | None) -> None:
        pixel = 1 / np.array(architecture.size()) if architecture else 0
        for path, labels, *_ in samples:
            sides, edges = labels[:, 3:], corners(labels[:, 1:])
            empty = (sides == 0).any(1)
            counts = {
                "boxes without area": empty.sum(),
                "boxes under one pixel of the network": ((sides < pixel).any(1) & ~empty).sum(),
                "boxes that reach past the picture": (abs(edges - 0.5) > 0.5 + _EDGE_TOLERANCE).any(1).sum(),
                "boxes that are given twice": len(labels) - len({row.tobytes() for row in labels}),
            }
            for kind, count in counts.items():
                if count:
                    self.warnings[kind] += [str(path)] * count

    def _check_heads(self, samples: Sequence[DetectorSample], architecture: Architecture, data: Dataset) -> None:
        """Warns of boxes that training would never learn from."""
        sizes = box_sizes(samples, architecture.size(), architecture.net.letter_box)
        truths = ((path, int(class_id)) for path, labels, *_ in samples for class_id in labels[:, 0])
        if unowned := list(itertools.compress(truths, ~is_owned(sizes, architecture) & (sizes.min(1) > 0))):
            remedy = data.refit_command(architecture.path)
            self.warnings[f"boxes that no head owns, as no mask has their best anchor (to mend it, run: {remedy})"] = [
                f"{self.names[class_id]} in {path}" for path, class_id in unowned
            ]
        last = max(architecture.heads)  # Darknet reads `max` from the last head
        if line := architecture.sections[last].options.get("max"):
            most = architecture.setting(last, "max")
            for path, labels, *_ in samples:
                if len(labels) > most:
                    kind = f"pictures that lose boxes to max={most} (to keep them all, remove {line.place})"
                    self.warnings[kind].append(f"{path} has {len(labels)}")

    def _check_pictures(
        self, listed: Sequence[tuple[str, Path]], results: Iterable[_Inspection | DusknetError]
    ) -> None:
        """Finds unreadable, turned and duplicate pictures. `listed` has each picture with its list's key."""
        firsts: dict[bytes, tuple[str, Path]] = {}
        for (key, path), result in zip(listed, results, strict=True):
            if isinstance(result, DusknetError):
                self.errors["unreadable pictures"].append(str(result))
                self.unreadable.add(path)
                continue
            if result.turned:
                self.warnings["pictures with an EXIF turn, which some labelling tools ignore"].append(str(path))
            if result.digest in firsts:
                first_key, first = firsts[result.digest]
                kind = f"pictures repeated in {key}" if key == first_key else f"pictures in both {first_key} and {key}"
                self.warnings[kind].append(str(path) if path == first else f"{path} = {first}")
            firsts.setdefault(result.digest, (key, path))


def _inspect(path: Path) -> _Inspection | DusknetError:
    try:
        with naming(path), path.open("rb") as file:
            return _Inspection(hashlib.file_digest(file, "blake2b").digest(), decode_and_tell_if_turned(path))
    except DusknetError as error:
        return error
