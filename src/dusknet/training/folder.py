"""The names of a run's files, and the lock that keeps them one run's at a time."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from dusknet.data.splits import list_path
from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.files import read_text, replacing
from dusknet.formats.outputs import is_replaceable, writing

_REPORTS = ("metrics.csv", "scores.json", "chart.png", "batch.jpg", "report.html")


class FolderInUseError(DusknetError):
    """Another run of the same cfg is writing to the folder."""

    def __init__(self, folder: Path) -> None:
        super().__init__(f"{folder}: another run of this cfg is using it; wait, or choose another folder with --backup")
        self.folder = folder


class RunFolder:
    """A run's files in a backup folder. Their names start with `stem`, so runs of other cfgs can share the folder."""

    def __init__(self, path: Path, stem: str) -> None:
        self.path, self.stem = path, stem
        self.last, self.best = self.weights("last"), self.weights("best")
        self.cfg, self.names = path / f"{stem}.cfg", path / f"{stem}.names"
        self.metrics, self.scores, self.chart, self.batch, self.report = (path / f"{stem}_{end}" for end in _REPORTS)
        reports = "|".join(map(re.escape, _REPORTS))
        endings = rf"(last|best|final|ema|[0-9]+)\.weights|last\.safetensors|{reports}"
        self._names = rf"{re.escape(stem)}_({endings})"

    def weights(self, suffix: str | int) -> Path:
        """The path of STEM_SUFFIX.weights."""
        return self.path / f"{self.stem}_{suffix}.weights"

    def files(self) -> dict[Path, tuple[int, int] | None]:
        """The run's files that exist, each with its `stamp`."""
        return {path: stamp(path) for path in self._matching(self._names)}

    def saved_weights(self) -> list[Path]:
        """The run's weights files that exist."""
        return [path for path in self.files() if path.suffix == ".weights"]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder, and keeps other runs of the stem out. The system drops the lock of a killed process."""
        probe, lock = self.path / f".{self.stem}.probe", filelock.FileLock(self.path / f".{self.stem}.lock")
        with replacing(probe, shown=self.path) as draft:  # so that a read-only folder fails now, not at the first save
            draft.touch()
        probe.unlink(missing_ok=True)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            raise FolderInUseError(self.path) from None
        except (NotImplementedError, OSError):  # some network file systems have no locks
            warn(f"{self.path}: it cannot be locked, so do not start a second run of this cfg in it")
        try:
            yield
        finally:
            lock.release(force=True)

    def remove_drafts(self) -> None:
        """Removes the half-written files of a run that was killed while it saved."""
        for path in self._matching(rf"(\.[0-9a-f]{{12}}\.)+{self._names}"):
            with suppress(OSError):
                path.unlink()

    def next_subfolder(self) -> Path:
        """Where `set_aside` will move the files."""
        return unused(self.path / f"{self.stem}_earlier", "")

    def set_aside(self) -> None:
        """Moves an earlier run's files to a new subfolder, so that none can pass for the next run's."""
        files = [path for path in self.files() if path != self.metrics]
        if files in ([], [self.batch]):  # that run never saved
            return
        subfolder = self.next_subfolder()
        with naming(subfolder, "make"):
            subfolder.mkdir()
        companions = (self.cfg, self.names, list_path(self.cfg, "train"), list_path(self.cfg, "valid"))
        for path in filter(Path.is_file, companions):  # copied, since the new run or its dataset may be reading them
            with naming(path, "copy"):
                shutil.copyfile(path, subfolder / path.name)
        # Once `_last` has gone, --resume cannot take up a run that is half moved.
        for path in sorted(files, key=lambda path: path.stem != self.last.stem):
            with naming(path, "move"):
                path.rename(subfolder / path.name)
        with suppress(OSError):  # if a spreadsheet holds it, `Metrics` keeps a copy when it is free
            self.metrics.rename(subfolder / self.metrics.name)

    def complete(self, texts: Mapping[Path, str]) -> list[Path]:
        """Writes the cfg, names and lists that go with the weights. Returns those whose place a user's file has."""
        for path in filter(is_replaceable, texts):
            with writing(path) as draft:
                draft.write_bytes(texts[path].encode("utf-8", "surrogateescape"))
        return [path for path, text in texts.items() if not can_hold(path, text)]

    def _matching(self, pattern: str) -> list[Path]:
        """The files whose names match. Where the file system ignores case, Net.cfg's files are net.cfg's too."""
        with naming(self.path):
            paths = sorted(path for path in self.path.iterdir() if re.fullmatch(pattern, path.name, re.IGNORECASE))
        return [path for path in paths if re.fullmatch(pattern, path.name) or self._is_alias(path)]

    def _is_alias(self, path: Path) -> bool:
        """Whether `path` is also reached by its name with the stem's own case."""
        with suppress(OSError):
            return path.samefile(self.path / (self.stem + path.name[len(self.stem) :]))
        return False


def can_hold(path: Path, text: str) -> bool:
    """Whether `path` may be given this text, or says the same already."""
    with suppress(DusknetError):
        return is_replaceable(path) or read_text(path).split() == text.lstrip("\N{BYTE ORDER MARK}").split()
    return False


def stamp(path: Path) -> tuple[int, int] | None:
    """A file's size and time of change, which tell whether it was written since. None if there is no file."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def unused(start: Path, suffix: str) -> Path:
    """The first of START_1SUFFIX, START_2SUFFIX and so on that does not exist."""
    paths = (start.with_name(f"{start.name}_{number}{suffix}") for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))
