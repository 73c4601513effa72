"""What a run is told besides its data and its cfg."""

from pathlib import Path
from typing import Literal, NamedTuple

from dusknet.inference.model import EngineName, Precision


class Options(NamedTuple):
    weights: Path | None = None
    """To start from. The run's own `_last` file resumes it, unless `clear` is set."""
    names: Path | None = None
    resume: bool = False
    clear: bool = False
    overwrite: bool = False
    backup: Path | None = None
    seed: int | None = None
    device: str | None = None
    """Or several, with commas between them: each then gets a process."""
    engine: EngineName | Literal["auto"] = "auto"
    precision: Precision = "exact"
    threads: int | None = None
    exif: bool = True
    encoding: str = "utf-8"
    stem: str | None = None
    """Of the saved files. The default is the cfg's."""
    save_every: int | None = None
    """Iterations between numbered weights, in place of the .data file's `saveweights`."""
    by_header: bool = False
    """Darknet's rule: any whole weights go on from the iteration that their header gives."""
    validate: bool = True
    score_epochs: int = 4
    iou: float = 0.5
