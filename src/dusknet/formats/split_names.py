"""The many names that tools and people give to the train, valid and test splits."""

import functools
import re
from collections.abc import Sequence

_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_FILLERS = re.compile(r"[\W\d_]|annotations?|coco|data|dev|dir|images?|imgs?|instances|labels?|obj|set|split|voc|xmls?")


@functools.lru_cache(1024)
def split_named(name: str) -> str | None:
    """The split that a folder's name stands for, such as val2017 or obj_train_data, but not test_tubes."""
    return _SPLITS.get(_FILLERS.sub("", name.lower()))


def split_of(parts: Sequence[str]) -> str | None:
    """The split that the innermost of a path's parts names."""
    return next(filter(None, map(split_named, reversed(parts))), None)


def split_in(stem: str) -> str | None:
    """The split that the last such word of a label file's name stands for, as in birds_val."""
    return split_of(re.findall("[a-zA-Z]+", stem))
