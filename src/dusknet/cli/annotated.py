"""Annotated copies of a run's sources."""

import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from dusknet.cli.outputs import PICTURE_SUFFIXES, save_picture
from dusknet.cli.recording import Recording, numbered
from dusknet.errors import naming
from dusknet.formats.outputs import is_replaceable
from dusknet.inference.streaming import Frame
from dusknet.utils.workers import Workers
from dusknet.vision.sources import Moment, Video

_MOST_THREADS = 4
"""Each thread that saves a picture holds three copies of it."""
_LONGEST_STEM = 100


class AnnotatedWriter(ExitStack):
    """A folder of annotated pictures and videos, with the names and the subfolders of their sources.

    Drawing and saving a photo take longer than finding its boxes, so other threads do that. They finish on exit.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path | Video], threads: int) -> None:
        super().__init__()
        with naming(folder, "make a folder of"):
            folder.mkdir(parents=True, exist_ok=True)
        sources = (source.source if isinstance(source, Video) else source for source in inputs)
        files = [source for source in sources if isinstance(source, Path) and os.path.exists(source)]  # noqa: PTH110
        self._folder, self._root = folder, _common_folder(files)
        self._taken = set(map(_identity, files))
        self._candidates: dict[Path, Iterator[Path]] = {}
        self.count, self.last_path = 0, folder
        self._threads, self._saving = min(threads, _MOST_THREADS), deque[Future[None]]()
        self._workers = Workers(self._threads, "dusknet-annotate")
        self.callback(self._workers.stop)
        self.callback(self._wait, 0)
        self._live: dict[Video, Recording] = {}
        self._finite: Recording | None = None
        self._closing_finite = self.enter_context(ExitStack())

    def add(self, frame: Frame, draw: Callable[[], Image.Image]) -> None:
        """Saves a picture, or adds a frame to its video."""
        if frame.moment is not None:
            picture = draw()
            self._recording(frame.moment, picture.size).write(picture, frame.moment)
            return
        path = self._path_for(frame.source)
        self._save(frame, draw, path if path.suffix.lower() in PICTURE_SUFFIXES else path.with_suffix(".jpg"))

    def add_crops(self, frame: Frame) -> None:
        """Saves what is in each box, in a folder for each class, as NAME-ROW.jpg or NAME-FRAME-ROW.jpg."""
        found, stem = frame.detections, self._path_for(frame.source).stem[:_LONGEST_STEM]
        stem += f"-{frame.moment.number + 1:06}" if frame.moment else ""
        for row, (label, index, crop) in enumerate(zip(found.labels, found.class_id, found.crops(), strict=True), 1):
            folder = "-".join(re.findall(r"[\w-]+", label))[:50] or str(index)
            self._save(frame, crop.copy, self._folder / folder / f"{stem}-{row}.jpg")

    def _save(self, frame: Frame, draw: Callable[[], Image.Image], wanted: Path) -> None:
        self._wait(self._threads - 1)
        path = self._claim(wanted)
        is_file = isinstance(frame.source, Path)  # an address may be a camera's snapshot, which cannot be had again
        self._saving.append(self._workers.submit(lambda to: save_picture(draw(), to, reproducible=is_file), path))

    def _recording(self, moment: Moment, size: tuple[int, int]) -> Recording:
        """The open file of a frame's video. Live sources take turns, and finite videos follow one another."""
        if moment.live:
            if moment.video not in self._live:
                path = self._path_for(moment.video.name)
                path = path.with_name(f"{path.stem}-{time.strftime('%Y%m%d-%H%M%S')}.mp4")
                self._live[moment.video] = self.enter_context(Recording(path, moment, size))
                self.count, self.last_path = self.count + 1, self._live[moment.video].path
            return self._live[moment.video]
        if self._finite is None or moment.number == 0:
            self._closing_finite.close()
            path = self._claim(self._path_for(moment.video.name).with_suffix(".mp4"))
            self._finite = self._closing_finite.enter_context(Recording(path, moment, size))
        return self._finite

    def _path_for(self, source: Path | str | None) -> Path:
        """Where a copy belongs. The public name of an address or a camera becomes a file's name."""
        if isinstance(source, Path):
            path = Path(os.path.abspath(source))  # noqa: PTH100 (resolving would leave a linked folder)
            return self._folder / path.relative_to(self._root if path.is_relative_to(self._root) else path.anchor)
        name = re.sub(r"^\w+://", "", str(source))
        suffix = re.search(r"\.(jpe?g|png|mp4)(?=$|[?#])", name, re.IGNORECASE)
        stem = "-".join(re.findall(r"[\w.]+", name.replace(suffix[0], "") if suffix else name))
        return self._folder / f"{stem[-_LONGEST_STEM:].strip('.')}{suffix[0] if suffix else '.jpg'}"

    def _claim(self, wanted: Path) -> Path:
        """The first name, from `wanted` on, that is no input, no output of this run, and no file that must stay."""
        candidates = self._candidates.setdefault(wanted, numbered(wanted))
        path = next(path for path in candidates if _identity(path) not in self._taken and _is_free(path))
        self._taken.add(_identity(path))
        self.count, self.last_path = self.count + 1, path
        return path

    def _wait(self, most_unsaved: int) -> None:
        while len(self._saving) > most_unsaved:
            self._saving[0].result()  # a failure stays first, so that no later one is reported in its place
            self._saving.popleft()


def _common_folder(files: list[Path]) -> Path:
    """The deepest folder that holds all the files. On Windows, those on another drive than the first do not count."""
    folders = [Path(os.path.abspath(folder)) for folder in dict.fromkeys(file.parent for file in files)]  # noqa: PTH100
    return Path(os.path.commonpath([f for f in folders if f.anchor == folders[0].anchor])) if folders else Path()


def _identity(path: Path) -> str:
    """What two names of one file have in common. It is folded, since many file systems take two cases for one."""
    return os.path.realpath(path).casefold()


def _is_free(path: Path) -> bool:
    """A name at which nothing exists is free even if it cannot be written, so that saving reports the cause."""
    return not os.path.lexists(path) or is_replaceable(path)
