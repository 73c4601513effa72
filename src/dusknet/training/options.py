"""What a run is told besides its data and its cfg."""

import math
import re
from datetime import timedelta
from pathlib import Path
from typing import Literal, NamedTuple

from dusknet.engines.base import EngineName, Precision
from dusknet.errors import DusknetError
from dusknet.layers.architecture import Size

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class Options(NamedTuple):
    """A run's options, most of which are those of `dusknet train`."""

    weights: Path | None = None
    """The weights to start from. The run's own `_last` file resumes it, unless `clear` is set."""
    names: Path | None = None
    resume: bool = False
    clear: bool = False
    overwrite: bool = False
    backup: Path | None = None
    seed: int | None = None
    device: str | None = None
    """A device's name, or several with commas between them, each of which gets a process."""
    engine: EngineName | Literal["auto"] = "auto"
    precision: Precision = "exact"
    threads: int | None = None
    exif: bool = True
    encoding: str = "utf-8"
    model: str | Path | None = None
    """A model's name or a run's folder, whose weights to start from. A recipe takes its network too."""
    size: Size | None = None
    epochs: int | None = None
    deadline: float | None = None
    """When to end, on `time.monotonic`'s clock. Like `size` and `epochs`, it is only for a run without a cfg."""
    split: bool = False
    """Whether to set validation pictures aside if the dataset has none."""
    stem: str | None = None
    """The start of the saved files' names. The default is the cfg's name, or else the dataset's."""
    save_every: int | None = None
    """Iterations between numbered weights, in place of the .data file's `saveweights`."""
    by_header: bool = False
    """Whether any whole weights go on from the iteration in their header, as in Darknet."""
    validate: bool = True
    score_epochs: int = 4
    """Epochs between validations."""
    iou: float = 0.5
    """The IoU threshold of a detector's validation mAP."""


def seconds_in(duration: str | float | timedelta) -> float:
    """The length of a duration such as "90s", "10m" or "1h30m". A number is in seconds, but a text needs its unit."""
    if isinstance(duration, str):
        part = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?) ?"
        text = duration.lower().strip()
        parts = re.findall(part, text) if re.fullmatch(f"({part})+", text) else []
        seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in parts)
    else:
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if not 0 < seconds < math.inf:
        raise DusknetError(f"{duration!r} is not a length of time; give one such as 90s, 10m or 1h30m")
    return float(seconds)
