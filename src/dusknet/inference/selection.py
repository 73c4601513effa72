"""Which boxes a detector reports: the classes, their thresholds, and NMS."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import TypeAlias

import numpy as np

from dusknet.engines.native.nms import suppress
from dusknet.errors import DusknetError, suggestion
from dusknet.graph.ops import Array
from dusknet.inference.postprocess import Candidates

DEFAULT_THRESHOLD = 0.25
Threshold: TypeAlias = float | Mapping[str, float]
"""The score to exceed: one for all classes, or one for each class name. Other classes keep the default."""
Classes: TypeAlias = str | int | Iterable[str | int] | None
"""Class names or ids, in a list or between commas. None is every class."""


class Selection:
    """The checked options of `Model.detect` that choose among a picture's candidates."""

    def __init__(
        self, names: Sequence[str], threshold: Threshold, nms: float, classes: Classes = None, agnostic: bool = False
    ) -> None:
        self.nms, self.agnostic = _share("nms", nms), agnostic
        self._thresholds = None
        if isinstance(threshold, Mapping):
            for name, value in threshold.items():
                if name not in names:
                    raise DusknetError(f"there is a threshold for {name}, but {_no_class(name, names)}")
                _share(f"the threshold of {name}", value)
            self._thresholds = np.array([threshold.get(name, DEFAULT_THRESHOLD) for name in names], np.float32)
        else:
            self.lowest = _share("threshold", threshold)
        if classes is not None:
            is_chosen = np.isin(range(len(names)), class_ids(classes, names))
            thresholds = self.lowest if self._thresholds is None else self._thresholds
            self._thresholds = np.where(is_chosen, thresholds, np.inf).astype(np.float32)
        if self._thresholds is not None:
            self.lowest = float(self._thresholds.min(initial=1))

    def apply(self, found: Candidates, exponent: float | None) -> Candidates:
        """The survivors, best first, among candidates that score above `lowest`."""
        if self._thresholds is None and not self.agnostic:
            return found.after_nms(self.nms, exponent)
        return found.where(self.survivors(found, exponent))

    def survivors(self, found: Candidates, exponent: float | None) -> Array:
        """The rows that `apply` keeps."""
        limits = self.lowest if self._thresholds is None else self._thresholds[found.classes]
        rows = np.flatnonzero(found.scores > limits)
        boxes, scores, classes = found.where(rows)
        if not self.nms:
            return rows[np.lexsort((classes, -scores))]
        return rows[suppress(boxes, scores, np.zeros_like(classes) if self.agnostic else classes, self.nms, exponent)]


def class_ids(classes: Classes, names: Sequence[str]) -> list[int]:
    """The ids of the chosen classes, in the model's order. A name wins over a number."""
    if classes is None:
        return list(range(len(names)))
    if isinstance(classes, str):
        classes = [classes] if classes in names else [word.strip() for word in classes.split(",") if word.strip()]
    chosen: set[int] = set()
    for each in classes if isinstance(classes, Iterable) else [classes]:
        if each in names:
            chosen.update(index for index, name in enumerate(names) if name == each)
        elif str(each) in map(str, range(len(names))):
            chosen.add(int(each))
        else:
            raise DusknetError(_no_class(each, names))
    if not chosen:
        raise DusknetError("no class is chosen; name one or more, as in person,car")
    return sorted(chosen)


def read_thresholds(path: Path) -> dict[str, float]:
    """The thresholds in the JSON of `dusknet eval`, or in a file that is just a mapping from class names to them."""
    from dusknet.formats.annotations import read_json

    stored = read_json(path)
    if isinstance(stored, dict) and isinstance(stored.get("thresholds"), dict):
        stored = stored["thresholds"]
    if not isinstance(stored, dict) or any(isinstance(value, dict | list) for value in stored.values()):
        raise DusknetError(f'{path}: it has no thresholds; give the --json of dusknet eval, or {{"person": 0.4}}')
    return {name: _share(f"{path}: the threshold of {name}", value) for name, value in stored.items()}


def _share(what: str, value: float) -> float:
    if not (isinstance(value, Real | np.ndarray) and 0 <= value <= 1):
        raise DusknetError(f"{what} is {value!r}; it must be from 0 to 1")
    return value


def _no_class(name: object, names: Sequence[str]) -> str:
    examples = ", ".join(names[:8]) + "..." * (len(names) > 8)
    return f"the model has no class {name}{suggestion(str(name), names) or f'; it has {examples}'}"
