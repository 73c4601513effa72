"""Every check of a dataset. `dusknet check` shows them all, and training stops at the first error."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dusknet.data.datasets import Boxed, Classed, DataFile
from dusknet.data.findings import Findings
from dusknet.errors import DusknetError, naming
from dusknet.graph.ops import Array
from dusknet.layers.architecture import Architecture
from dusknet.utils.prefetch import prefetching_map
from dusknet.vision.boxes import corners
from dusknet.vision.pictures import decode_and_tell_if_turned

_PAST_THE_EDGE = 0.02


class _Seen(NamedTuple):
    digest: bytes
    turned: bool


class Survey(Findings):
    def __init__(
        self,
        data: DataFile,
        architecture: Architecture | None,
        keys: Sequence[str],
        threads: int,
        track: Callable[[Iterable[Any], int], Iterable[Any]] = lambda items, _: items,
    ) -> None:
        """`keys` are those of the lists. Without a cfg, a `labels` key marks a classifier's data, as in Darknet."""
        super().__init__()
        self.names = self._names(data, architecture)
        self.unreadable: set[Path] = set()
        self.boxed: dict[str, list[Boxed]] = {}
        self.classed: dict[str, list[Classed]] = {}
        for key in keys:
            if architecture.heads if architecture else "labels" not in data.options:
                self.boxed[key] = data.boxed(key, len(self.names), self)
                self._check_boxes(self.boxed[key], architecture)
            else:
                self.classed[key] = data.classed(key, self.names, self)
        listed = [(key, sample.path) for key, samples in (self.boxed | self.classed).items() for sample in samples]
        self._check_pictures(
            listed, track(prefetching_map(_look_at, (path for _, path in listed), threads), len(listed))
        )
        for class_id in np.flatnonzero(self.counts(keys[0]) == 0):
            self.warnings[f"classes that never occur in {keys[0]}"].append(self.names[class_id])

    def counts(self, key: str) -> Array:
        """Of each class's boxes, or its pictures."""
        boxes = (class_id for sample in self.boxed.get(key, ()) for class_id in sample.labels[:, 0])
        class_ids = np.array([*boxes, *(sample.class_id for sample in self.classed.get(key, ()))], int)
        return np.bincount(class_ids, minlength=len(self.names))

    def _names(self, data: DataFile, architecture: Architecture | None) -> list[str]:
        try:
            return data.names(architecture.classes if architecture else None)
        except DusknetError as error:
            self.errors["classes that disagree"].append(str(error))
            return data.names(None)

    def _check_boxes(self, samples: Sequence[Boxed], architecture: Architecture | None) -> None:
        pixel = 1 / np.array(architecture.size()) if architecture else 0
        for path, labels in samples:
            sides, edges = labels[:, 3:], corners(labels[:, 1:])
            empty = (sides == 0).any(1)
            counts = {
                "boxes without area": empty.sum(),
                "boxes under one pixel of the network": ((sides < pixel).any(1) & ~empty).sum(),
                "boxes that reach past the picture": (abs(edges - 0.5) > 0.5 + _PAST_THE_EDGE).any(1).sum(),
                "boxes that are given twice": len(labels) - len({row.tobytes() for row in labels}),
            }
            for kind, count in counts.items():
                if count:
                    self.warnings[kind] += [str(path)] * count

    def _check_pictures(self, listed: Sequence[tuple[str, Path]], results: Iterable[_Seen | DusknetError]) -> None:
        firsts: dict[bytes, tuple[str, Path]] = {}
        for (key, path), seen in zip(listed, results, strict=True):
            if isinstance(seen, DusknetError):
                self.errors["unreadable pictures"].append(str(seen))
                self.unreadable.add(path)
                continue
            if seen.turned:
                self.warnings["pictures with an EXIF turn, which some labelling tools ignore"].append(str(path))
            if seen.digest in firsts:
                first_key, first = firsts[seen.digest]
                kind = f"pictures repeated in {key}" if key == first_key else f"pictures in both {first_key} and {key}"
                self.warnings[kind].append(str(path) if path == first else f"{path} = {first}")
            firsts.setdefault(seen.digest, (key, path))


def _look_at(path: Path) -> _Seen | DusknetError:
    try:
        with naming(path), path.open("rb") as file:
            return _Seen(hashlib.file_digest(file, "blake2b").digest(), decode_and_tell_if_turned(path))
    except DusknetError as error:
        return error
