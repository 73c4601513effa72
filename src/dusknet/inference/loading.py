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

_is_file, _is_folder = os.path.isfile, os.path.isdir  # Path's methods raise on overlong names


def find_files(cfg: PathLike | None, weights: PathLike | None) -> zoo.Files:
    """A model's files. `cfg` may also be a model's name, a run's folder or a .weights file. None is the default."""
    if cfg is None and weights is None:
        cfg = zoo.DEFAULT
    if isinstance(cfg, str) and _is_name(cfg):
        named = zoo.fetch(cfg)
        return named if weights is None else named._replace(weights=user_path(weights))
    cfg, weights = (None if path is None else user_path(path) for path in (cfg, weights))
    if cfg is not None and _is_folder(cfg):
        files = find_files(None, run_weights(cfg))
        return files if weights is None else files._replace(weights=weights)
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


def _is_name(text: str) -> bool:
    """Whether `text` is meant as a model's name. A folder may be called like one, as the data of `codes` is."""
    if text in zoo.NAMES:
        return not _is_file(text)
    return bool(re.fullmatch(r"[\w-]+(\.[0-9][\w-]*)?", text)) and not (_is_file(text) or _is_folder(text))


def run_weights(folder: Path) -> Path:
    """The weights that a run's folder stands for: its best, or without a validation set its latest."""
    with naming(folder):
        names = sorted(path.name for path in folder.iterdir())
    runs: dict[str, Path] = {}
    for ending in ("_best.weights", "_last.weights", "_final.weights"):
        for name in filter(lambda name: name.endswith(ending), names):
            runs.setdefault(name.removesuffix(ending), folder / name)
    if len(runs) > 1:
        raise DusknetError(f"{folder}: it holds several runs; give --weights {' or '.join(map(str, runs.values()))}")
    if not runs:
        raise DusknetError(f"{folder}: no run has saved weights here; name a run's folder, or give --weights FILE")
    return runs.popitem()[1]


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
