"""Finds a model's files from those that the user named."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dusknet import zoo
from dusknet.errors import DusknetError
from dusknet.formats.files import PathLike
from dusknet.formats.names import read_names

Names = PathLike | Sequence[str] | None


def find_files(cfg: PathLike | None, weights: PathLike | None) -> zoo.Files:
    """A model's name or a lone .weights file may stand in the cfg's place. With nothing, it is the default model."""
    if cfg is None and weights is None:
        cfg = zoo.DEFAULT
    if isinstance(cfg, str) and (cfg in zoo.NAMES or re.fullmatch(r"[\w-]+", cfg)) and not Path(cfg).is_file():
        named = zoo.fetch(cfg)
        return named._replace(weights=Path(weights)) if weights else named
    if cfg is not None and Path(cfg).suffix.lower() == ".weights":
        if weights is not None:
            raise DusknetError(f"{cfg}: this is not a cfg; give the cfg first and the weights second")
        cfg, weights = None, cfg
    if weights is None:
        return zoo.Files(Path(cfg or ""), None)
    found = Path(cfg) if cfg is not None else beside(Path(weights), ".cfg")
    if found is None:
        raise DusknetError(f"{weights}: no cfg of the same name lies beside it; name one with --cfg")
    return zoo.Files(found, Path(weights), beside(Path(weights), ".names"))


def beside(weights: Path, suffix: str) -> Path | None:
    """The file of the same stem, less what training adds to it."""
    stems = (weights.stem, re.sub(r"_(best|last|final|ema|[0-9]+)$", "", weights.stem))
    return next((path for stem in stems if (path := weights.parent / (stem + suffix)).is_file()), None)


def class_names(names: Names, classes: int, encoding: str = "utf-8") -> list[str]:
    if names is None:
        return [str(index) for index in range(classes)]
    if isinstance(names, str | os.PathLike):
        return read_names(Path(names), classes, encoding)
    if len(names) != classes:
        raise DusknetError(f"{len(names)} names for a network of {classes} classes; give one for each class")
    return [str(name) for name in names]
