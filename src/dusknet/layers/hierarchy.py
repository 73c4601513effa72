"""Probabilities over a tree of classes (Redmon and Farhadi, "YOLO9000")."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

from dusknet.formats.tree import read_tree
from dusknet.graph.ops import BATCH, ShapeError
from dusknet.graph.tensor import Tensor, concat


class Hierarchy:
    """A tree of classes, read from a file, and the graph ops that work on it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.parents = read_tree(path)

    def __str__(self) -> str:
        return self.path.name

    def softmax(self, x: Tensor) -> Tensor:
        """A softmax over each run of siblings, along the last axis."""
        classes = x.shape[-1]
        if classes != len(self.parents):
            raise ShapeError(f"the tree {self.path} has {len(self.parents)} classes, not {classes}")
        rows = x.size // classes
        flat = x.reshape(BATCH, rows, classes)
        # Runs of one length share one softmax: thousands of runs become some dozens of ops.
        members: dict[int, list[int]] = defaultdict(list)
        for _, run in itertools.groupby(range(classes), self.parents.__getitem__):
            siblings = list(run)
            members[len(siblings)] += siblings
        parts = []
        for length, indices in members.items():
            runs = flat.gather(2, np.array(indices)).reshape(BATCH, rows, len(indices) // length, length)
            parts.append(runs.softmax(3).reshape(BATCH, rows, len(indices)))
        order = np.argsort(np.concatenate(list(members.values())))
        return concat(parts, 2).gather(2, order).reshape(*x.shape)

    def absolute(self, x: Tensor) -> Tensor:
        """Multiplies conditional probabilities down from the roots, along the last axis."""
        axis = len(x.shape) - 1
        # Pointer doubling: each round doubles the ancestors in the product. Index 0 is an added root of probability 1.
        above = np.array([0, *(parent + 1 for parent in self.parents)])
        product: Tensor = x.pad((1, 0)) + np.eye(1, len(above))[0]
        while above.any():
            product, above = product * product.gather(axis, above), above[above]
        return product.slice(axis, 1, len(above))
