"""Annotated copies of a run's sources."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from PIL import Image

from dusknet.cli.outputs import PICTURE_SUFFIXES, is_annotated, save_picture, video_file
from dusknet.errors import naming
from dusknet.inference.streaming import Frame
from dusknet.utils.workers import Workers
from dusknet.vision.sources import Moment, Video

_MOST_THREADS = 4
"""Each holds a picture three times over."""


class Album(ExitStack):
    """A folder of annotated pictures and videos, named after their sources.

    Drawing and saving a photo take longer than finding its boxes, so other threads do that. They finish on exit.
    """

    def __init__(self, folder: Path, inputs: Iterable[Path | Video], threads: int) -> None:
        super().__init__()
        self.folder = folder
        with naming(folder, "make a folder of"):
            folder.mkdir(parents=True, exist_ok=True)
        files = (source.source if isinstance(source, Video) else source for source in inputs)
        resolved, home = (file.resolve() for file in files if isinstance(file, Path)), folder.resolve()
        # Folded, because many file systems take two cases for one name.
        self._taken = {path.name.casefold() for path in resolved if path.parent == home}
        self._recording: tuple[Video, Callable[[Image.Image, Moment], None]] | None = None
        self.paths: list[Path] = []
        self._threads, self._saving = min(threads, _MOST_THREADS), deque[Future[None]]()
        self._workers = Workers(self._threads, "dusknet-album")
        self.callback(self._workers.stop)
        self.callback(self._wait, 0)
        self._video = self.enter_context(ExitStack())

    def add(self, frame: Frame, draw: Callable[[], Image.Image]) -> None:
        source = frame.source if isinstance(frame.source, Path) else Path("live")
        if frame.moment is None:
            self._wait(self._threads - 1)
            path = self._claim(source.stem, source.suffix if source.suffix.lower() in PICTURE_SUFFIXES else ".jpg")
            self._saving.append(self._workers.submit(lambda path: save_picture(draw(), path), path))
            return
        if self._recording is None or self._recording[0] is not frame.moment.video:
            self._video.close()
            write = self._video.enter_context(video_file(self._claim(source.stem, ".mp4")))
            self._recording = frame.moment.video, write
        self._recording[1](draw(), frame.moment)

    def _wait(self, most_unsaved: int) -> None:
        while len(self._saving) > most_unsaved:
            self._saving[0].result()  # a failure stays first, so that no later one is reported in its place
            self._saving.popleft()

    def _claim(self, stem: str, suffix: str) -> Path:
        for name in itertools.chain([stem + suffix], (f"{stem}-{number}{suffix}" for number in itertools.count(2))):
            path = self.folder / name
            if name.casefold() not in self._taken and (not path.exists() or is_annotated(path)):
                break
        self._taken.add(name.casefold())
        self.paths.append(path)
        return path
