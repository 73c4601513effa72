"""What a run is told besides its data and its cfg."""

from pathlib import Path
from typing import Literal, NamedTuple

from dusknet.engines.base import EngineName, Precision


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
    stem: str | None = None
    """The start of the saved files' names. The default is the cfg's name."""
    save_every: int | None = None
    """Iterations between numbered weights, in place of the .data file's `saveweights`."""
    by_header: bool = False
    """Whether any whole weights go on from the iteration in their header, as in Darknet."""
    validate: bool = True
    score_epochs: int = 4
    """Epochs between validations."""
    iou: float = 0.5
    """The IoU threshold of a detector's validation mAP."""
