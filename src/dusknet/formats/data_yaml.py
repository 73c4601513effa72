"""Ultralytics' data.yaml: the class names, and the folders or lists of each split's pictures."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dusknet.errors import DusknetError
from dusknet.formats.relocation import relocations
from dusknet.formats.split_names import split_named, split_of


def is_data_yaml(stored: Any) -> bool:
    return isinstance(stored, dict) and bool({"names", "nc"} & stored.keys()) and any(map(split_named, stored))


def stated_sources(stored: dict[str, Any], path: Path) -> dict[str, list[str]]:
    """The folders and lists of each split, as written."""
    if "kpt_shape" in stored:
        raise DusknetError(f"{path}: these labels have keypoints, which are not read; export them as boxes")
    sources = {}
    for key, value in stored.items():
        entries = value if isinstance(value, list) else [value]
        if (split := split_named(key)) or key == "path":
            if not all(isinstance(entry, str) for entry in entries):
                raise DusknetError(f"{path}: {key} must be a path, or a list of paths")
            if split and (entries := [entry for entry in entries if entry not in ("", "null", "~")]):
                sources[split] = entries
    return sources


def find_source(entry: str, stored: dict[str, Any], path: Path) -> Path | None:
    """Where a split's folder or list is: under `path:`, or beside the file with any stale leading folders dropped."""
    stated, root = (Path(os.path.expanduser(str(text).replace("\\", "/"))) for text in (entry, stored.get("path", "")))  # noqa: PTH111
    # Roboflow writes ../train/images for a folder that lies beside the file.
    inside = Path(*stated.parts[1:]) if stated.parts[:1] == ("..",) and "path" not in stored else stated
    exact = [path.parent / root / inside, path.parent / root / stated]
    moved = relocations(root / stated, [path.parent])
    moved = [each for each in moved if split_of(each.relative_to(path.parent).parts) == split_of(stated.parts)]
    return next(filter(os.path.exists, [*exact, *moved, root / stated]), None)


def data_yaml_text(names: Sequence[str], folders: Mapping[str, str]) -> str:
    """A data.yaml for the folder of each split."""
    import yaml

    sources = {"val" if split == "valid" else split: folder for split, folder in folders.items()}
    return yaml.safe_dump({**sources, "nc": len(names), "names": list(names)}, allow_unicode=True, sort_keys=False)
