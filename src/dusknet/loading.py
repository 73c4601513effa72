"""Finds a model's files from those that the user named."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dusknet.errors import DusknetError
from dusknet.formats.files import PathLike
from dusknet.formats.names import read_names

Names = PathLike | Sequence[str] | None


def cfg_and_weights(cfg: PathLike | None, weights: PathLike | None) -> tuple[Path, Path | None]:
    """A lone .weights file may stand in the cfg's place; its cfg then lies beside it."""
    if cfg is not None and weights is None and Path(cfg).suffix.lower() == ".weights":
        cfg, weights = None, cfg
    if cfg is not None and Path(cfg).suffix.lower() == ".weights":
        raise DusknetError(f"{cfg}: this is not a cfg; give the cfg first and the weights second")
    if weights is None:
        if cfg is None:
            raise DusknetError("no model was named; give its files with --cfg and --weights")
        return Path(cfg), None
    found = Path(cfg) if cfg is not None else beside(Path(weights), ".cfg")
    if found is None:
        raise DusknetError(f"{weights}: no cfg of the same name lies beside it; name one with --cfg")
    return found, Path(weights)


def beside(weights: Path, suffix: str) -> Path | None:
    """The file of the same stem, less what training adds to it."""
    stems = (weights.stem, re.sub(r"_(best|last|final|ema|[0-9]+)$", "", weights.stem))
    return next((path for stem in stems if (path := weights.parent / (stem + suffix)).is_file()), None)


def class_names(names: Names, classes: int, weights: Path | None, encoding: str) -> list[str]:
    if names is None and weights is not None:
        names = beside(weights, ".names")
    if names is None:
        return [str(index) for index in range(classes)]
    if isinstance(names, str | os.PathLike):
        return read_names(Path(names), classes, encoding)
    if len(names) != classes:
        raise DusknetError(f"{len(names)} names for a network of {classes} classes; give one for each class")
    return [str(name) for name in names]
