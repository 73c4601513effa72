"""Matches a dataset's classes to a model's, by name."""

import re
from collections.abc import Sequence

from dusknet.errors import DusknetError, warn
from dusknet.formats.names import folded

_COCO_NAMES = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""COCO's own names for the classes to which Darknet's coco.names gives Pascal VOC's."""


def match_classes(names: Sequence[str], model_names: Sequence[str], source: object) -> list[int | None]:
    """The model's id for each of the classes of `source`, or None where the model lacks it.

    Classes go by their order only if not one name matches, or one side has only numbers for names.
    """
    if list(names) == list(model_names):
        return list(range(len(names)))
    ids = by_name(names, model_names)
    if None not in ids:
        return ids
    is_same_count = len(names) == len(model_names)
    if (are_numbers(names) and len(names) <= len(model_names)) or (are_numbers(model_names) and is_same_count):
        return list(range(len(names)))
    if any(class_id is not None for class_id in ids):
        lacking = [name for name, class_id in zip(names, ids, strict=True) if class_id is None]
        warn(f"{source}: classes that the model lacks are not scored: {_some(lacking)}")
        return ids
    problem = f"{source}: none of its classes ({_some(names)}) is among the model's ({_some(model_names)})"
    if not is_same_count:
        raise DusknetError(f"{problem}; if only the names differ, give the model's in the data's words with --names")
    warn(f"{problem}, so they are matched in order")
    return list(range(len(names)))


def by_name(names: Sequence[str], model_names: Sequence[str]) -> list[int | None]:
    """The model's id for each name: as written, or else whatever its case, spaces, hyphens and underscores."""
    exact = {name: class_id for class_id, name in enumerate(model_names)}
    loose = {_plain(name): class_id for class_id, name in enumerate(model_names)}
    return [exact.get(name, loose.get(_plain(name))) for name in names]


def are_numbers(names: Sequence[str]) -> bool:
    """Whether the classes have no names but their ids."""
    return all(name == str(class_id) for class_id, name in enumerate(names))


def _plain(name: str) -> str:
    plain = re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", folded(name))
    return _COCO_NAMES.get(plain, plain)


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
