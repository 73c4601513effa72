"""Finds the class of a classifier's picture in the picture's path."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dusknet.errors import DusknetError


class ClassFinder:
    """A picture's class is its folder's name, or a whole word of its own name, or a folder further up."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._ids = {label: index for index, label in enumerate(labels)}
        self._counts = Counter(labels)

    def class_of(self, path: Path) -> int:
        label = self._label_of(path)
        if self._counts[label] > 1:
            raise DusknetError(f"{path}: {self._counts[label]} classes are called {label}; give each its own name")
        return self._ids[label]

    def _label_of(self, path: Path) -> str:
        if path.parent.name in self._ids:
            return path.parent.name
        words = list(re.finditer(r"[^\W_]+", path.stem))
        phrases = {path.stem[first.start() : last.end()] for i, first in enumerate(words) for last in words[i:]}
        phrases &= self._ids.keys()
        named = sorted(phrase for phrase in phrases if not any(phrase in other for other in phrases - {phrase}))
        if len(named) > 1:
            raise DusknetError(f"{path}: its name has the classes {' and '.join(named)}; put it in its class's folder")
        for label in (*named, *reversed(path.parent.parts)):
            if label in self._ids:
                return label
        problem = f"neither its name nor a folder above it is a class, such as {next(iter(self._ids))}"
        raise DusknetError(f"{path}: {problem}; put it in its class's folder")
