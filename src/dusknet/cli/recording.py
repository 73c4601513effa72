"""Annotated videos on disk, which play up to their last second however the process ends."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from PIL import Image

from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.outputs import check_replaceable, writing
from dusknet.vision.sources import Moment


class Recording(AbstractContextManager["Recording"]):
    """An annotated video, which grows in a new and visible file.

    A live recording keeps that file: `path`, or the next free name. A copy of a finite video grows as NAME.partial,
    and takes the place of an earlier result only once it is complete.
    """

    def __init__(self, path: Path, first: Moment, size: tuple[int, int]) -> None:
        from dusknet.vision.video.writer import VideoWriter

        self._live, self._is_broken = first.live, False
        if not first.live:
            check_replaceable(path)
        self._growing = _create_new(path if first.live else path.with_stem(f"{path.stem}.partial"))
        self.path = self._growing if first.live else path
        try:
            self._writer = VideoWriter(self._growing, first, size)
        except DusknetError:
            self._growing.unlink()
            raise

    def write(self, picture: Image.Image, moment: Moment) -> None:
        try:
            with naming(self._growing, "write"):
                self._writer.write(picture, moment)
        except DusknetError:
            self._is_broken = True
            raise

    def __exit__(self, interruption: object, *_: object) -> None:
        if self._is_broken:
            with suppress(OSError):  # the first failure is the one to report
                self._writer.close()
            return
        with naming(self._growing, "write"):
            self._writer.close()
        if self._live:
            return
        if interruption and self.path.exists():
            warn(f"{self.path} stays as it was; this run's frames are in {self._growing}")
        else:
            with writing(self.path) as draft:
                shutil.move(self._growing, draft)


def numbered(path: Path) -> Iterator[Path]:
    """`path`, and then the same with -2, -3... after its stem."""
    return itertools.chain([path], (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2)))


def _create_new(path: Path) -> Path:
    """Creates an empty file under the first free name from `path` on, which no other process can then take."""
    with naming(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        names = numbered(path)
        while True:
            with suppress(FileExistsError):
                (name := next(names)).touch(exist_ok=False)
                return name
