"""Finds a model's files from those that the user named."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from dusknet import zoo
from dusknet.errors import DusknetError, naming
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.names import read_names

Names = PathLike | Sequence[str] | None

_is_file = os.path.isfile  # Path.is_file raises on overlong names


def find_files(cfg: PathLike | None, weights: PathLike | None) -> zoo.Files:
    """A model's files. `cfg` may also be a model's name or a .weights file; with nothing, it is the default model."""
    if cfg is None and weights is None:
        cfg = zoo.DEFAULT
    if isinstance(cfg, str) and (cfg in zoo.NAMES or re.fullmatch(r"[\w-]+", cfg)) and not _is_file(cfg):
        named = zoo.fetch(cfg)
        return named if weights is None else named._replace(weights=user_path(weights))
    cfg, weights = (None if path is None else user_path(path) for path in (cfg, weights))
    if cfg is not None and cfg.suffix.lower() == ".weights":
        if weights is not None:
            raise DusknetError(f"{cfg}: this is not a cfg; give the cfg first and the weights second")
        cfg, weights = None, cfg
    if weights is None:
        assert cfg is not None
        return zoo.Files(cfg, None)
    if (found := cfg or beside(weights, ".cfg")) is None:
        with naming(weights):  # a mistyped name is the likelier cause
            weights.open("rb").close()
        raise DusknetError(f"{weights}: no cfg of the same name lies beside it; name one with --cfg")
    return zoo.Files(found, weights, beside(weights, ".names"))


def beside(weights: Path, suffix: str) -> Path | None:
    """The file beside `weights` with this suffix and the same stem, less an ending such as _best."""
    stems = (weights.stem, re.sub(r"_(best|last|final|ema|[0-9]+)$", "", weights.stem))
    return next((path for stem in stems if _is_file(path := weights.parent / (stem + suffix))), None)


def class_names(names: Names, classes: int, encoding: str = "utf-8") -> list[str]:
    """A name for each class, from a file or a list. The default is the class's id."""
    if names is None:
        return [str(index) for index in range(classes)]
    if isinstance(names, str | os.PathLike):
        return read_names(user_path(names), classes, encoding)
    if len(names) != classes:
        raise DusknetError(f"{len(names)} names for a network of {classes} classes; give one for each class")
    return [str(name) for name in names]
