"""Groups pictures that are nearly the same, such as neighbouring frames of a video."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from dusknet.graph.ops import Array
from dusknet.utils.prefetch import prefetching_map

_SIDE = 16
_LEAST_CORRELATION = 0.95
"""How alike two thumbnails must be for their pictures to be near-duplicates."""
_BLOCK = 256


def near_duplicate_groups(pictures: Sequence[Path], threads: int = 1) -> list[list[Path]]:
    """The pictures in groups, each in the given order. A chain of near-duplicates is one group."""
    thumbnails = np.stack(list(prefetching_map(_thumbnail, pictures, threads)))
    # Roboflow names its augmented copies of a picture NAME.rf.HASH.
    firsts: dict[object, int] = {}
    origins = (path.name.partition(".rf.")[0] if ".rf." in path.name else path for path in pictures)
    group = np.array([firsts.setdefault(origin, index) for index, origin in enumerate(origins)])
    for start in range(0, len(pictures), _BLOCK):
        alike = thumbnails[start : start + _BLOCK] @ thumbnails[: start + _BLOCK].T > _LEAST_CORRELATION
        for row in np.flatnonzero(alike.sum(1) > 1):
            if len(joined := np.unique(group[: alike.shape[1]][alike[row]])) > 1:
                group[np.isin(group, joined)] = joined[0]
    groups = defaultdict(list)
    for picture, number in zip(pictures, group.tolist(), strict=True):
        groups[number].append(picture)
    return list(groups.values())


def _thumbnail(path: Path) -> Array:
    """A small grey copy with mean 0 and length 1, so that the product of two is their correlation."""
    try:
        with Image.open(path) as image:
            image.draft("L", (4 * _SIDE, 4 * _SIDE))
            pixels = np.asarray(image.convert("F").resize((_SIDE, _SIDE), Image.Resampling.BOX)).ravel()
    except Exception:  # Pillow raises every type. The dataset's checks report the picture.
        return np.zeros(_SIDE * _SIDE, np.float32)
    centred = pixels - pixels.mean()
    return np.asarray(centred / max(np.linalg.norm(centred), 1e-3))
