"""The dataset model: classes, splits and samples, whatever the format that they are read from."""

import itertools
import os
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from dusknet.data.findings import Findings
from dusknet.errors import DusknetError
from dusknet.formats.annotations import Annotation
from dusknet.formats.labels import NO_LABELS, Labels

SPLITS = ("train", "valid", "test")


class DetectorSample(NamedTuple):
    """A detector's sample: a picture and its boxes. Only `labels` are trained on and counted."""

    path: Path
    labels: Labels
    difficult: Labels = NO_LABELS
    """Objects that Pascal VOC marks as difficult. Finding one is neither right nor wrong."""
    crowds: Labels = NO_LABELS
    """Regions that COCO marks as a crowd. A detection inside one is neither right nor wrong."""


class ClassifierSample(NamedTuple):
    """A classifier's sample: a picture and its class."""

    path: Path
    class_id: int


class Request(NamedTuple):
    """A dataset as the user names it, with the options for reading it."""

    path: Path
    encoding: str = "utf-8"
    names: Path | None = None
    """A file of class names, which takes the place of the dataset's own."""
    exif: bool = True


class Dataset(ABC):
    """Labelled pictures. Where a method takes `findings`, faults go there; without them, faults raise or warn."""

    format: str
    """The format's name, for people."""
    splits: tuple[str, ...]
    """Those of train, valid and test that the dataset has."""
    is_classifier = False
    """Whether its pictures have a class each, in place of boxes."""
    annotations: Mapping[Path, Annotation] = MappingProxyType({})
    """Each picture's boxes as they are stored, if that is in pixels."""

    def __init__(self, request: Request) -> None:
        self.request, self.path = request, request.path

    @abstractmethod
    def names(self, classes: int | None = None, cfg: Path | None = None) -> list[str]:
        """The class names, which must be as many as the `classes` of the network in `cfg`."""

    @abstractmethod
    def pictures(self, split: str, findings: Findings | None = None) -> list[Path]:
        """A split's pictures."""

    @abstractmethod
    def detector_samples(
        self, split: str, classes: int | None, findings: Findings | None = None
    ) -> list[DetectorSample]:
        """A split's pictures with their boxes. A class id from `classes` up is an error."""

    @abstractmethod
    def classifier_samples(
        self, split: str, names: Sequence[str], findings: Findings | None = None
    ) -> list[ClassifierSample]:
        """A split's pictures with their classes, as indexes into `names`."""

    @abstractmethod
    def includes(self, path: Path) -> bool:
        """Whether a picture written to `path` would be taken for one of the dataset's."""

    @property
    def name(self) -> str:
        """A stem for the files that are made from this dataset."""
        return Path(os.path.abspath(self.path)).stem.partition("::")[0] or "dataset"  # noqa: PTH100

    @property
    def backup(self) -> Path:
        """Where training saves by default."""
        return Path("backup")

    def count(self, key: str) -> int | None:
        """A setting that holds a whole number, such as `top`. Only a .data file has any."""
        return None

    def command(self, name: str, *arguments: object) -> str:
        """A dusknet command on this data, quoted for the user to type."""
        words = ["dusknet", name, self.path, *arguments]
        words += ["--names", self.request.names] if self.request.names else []
        words += ["--encoding", self.request.encoding] if self.request.encoding != "utf-8" else []
        return quoted(*words)

    def refit_command(self, cfg: Path) -> str:
        """The `dusknet new` command that fits `cfg` to this data, under a name that is free."""
        outs = (Path(f"{cfg.stem}-{number}.cfg") for number in itertools.count(2))
        return self.command("new", "--cfg", cfg, "--out", next(itertools.filterfalse(os.path.lexists, outs)))

    def _check_class_count(self, count: int, source: object, classes: int | None, cfg: Path | None) -> None:
        if classes and classes != count:
            remedy = f"; for a cfg that fits, run: {self.refit_command(cfg)}" if cfg else ""
            raise DusknetError(f"{cfg or 'the cfg'}: it has {classes} classes, but {source} has {count}{remedy}")

    @contextmanager
    def _gathering(self, findings: Findings | None) -> Iterator[Findings]:
        """The caller's findings, or new ones that raise or warn when the block ends."""
        yield (found := findings or Findings(self.command("check")))
        if findings is None:
            found.raise_or_warn()


def quoted(*words: object) -> str:
    """The words as the user's shell needs them."""
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([str(word) for word in words])
