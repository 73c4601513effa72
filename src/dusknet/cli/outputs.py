"""Where results are written. Nothing but an earlier result is ever replaced."""

import itertools
import json
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import replacing
from dusknet.streaming import Frame
from dusknet.vision.sources import Moment, Video
from dusknet.workers import Workers

_SIGNATURE = "Annotated by dusknet"
_SUFFIXES = (".jpg", ".jpeg", ".png")
_MOST_THREADS = 4
"""Each holds a picture three times over."""


def save_picture(picture: Image.Image, path: Path) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() == ".png":
            notes = PngImagePlugin.PngInfo()
            notes.add_text("Comment", _SIGNATURE)
            picture.save(draft, "PNG", pnginfo=notes, compress_level=1)
        else:
            picture.save(draft, "JPEG", quality=90, comment=_SIGNATURE)


@contextmanager
def video_file(path: Path) -> Iterator[Callable[[Image.Image, Moment], None]]:
    """Gives a function that adds a frame. However the block ends, the frames so far are a playable file."""
    from dusknet.vision.video import VideoWriter

    with _kept_anyway(path) as draft:
        writer = VideoWriter(draft, _SIGNATURE)
        try:
            yield writer.write
        finally:
            writer.close()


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
            path = self._claim(source.stem, source.suffix if source.suffix.lower() in _SUFFIXES else ".jpg")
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


def is_annotated(path: Path) -> bool:
    if path.suffix.lower() in _SUFFIXES:
        return _SIGNATURE.encode() in _start_of(path)
    from dusknet.vision.video import comment_of

    return comment_of(path) == _SIGNATURE


def _start_of(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with naming(path), path.open("rb") as file:
        return file.read(128)


def refuse_to_replace(path: Path, is_earlier_result: Callable[[bytes], bool]) -> None:
    """The test is given the file's first bytes, less white space."""
    start = b"".join(_start_of(path).split())
    if path.is_dir() or (start and not is_earlier_result(start)):
        raise DusknetError(f"{path}: this exists and is not an earlier result; choose another name")


def result_of(frame: Frame, frame_id: int) -> dict[str, Any]:
    """In Darknet's schema."""
    timing = {"time": round(frame.moment.time, 6)} if frame.moment else {}
    return {"frame_id": frame_id, "filename": str(frame.source), **timing, "objects": frame.detections.to_json()}


@contextmanager
def json_array(path: Path) -> Iterator[Callable[[Any], None]]:
    """Gives a function that appends an item, for others to read at once. The path - is standard output."""
    with ExitStack() as stack, naming(path, "write"):
        file, count = sys.stdout, itertools.count()

        def append(item: Any) -> None:
            nonlocal file
            if first := next(count) == 0:  # an earlier result stays until there is a new one
                file = file if str(path) == "-" else stack.enter_context(path.open("w", encoding="utf-8"))
            file.write(("[\n" if first else ",\n") + json.dumps(item))
            file.flush()

        if str(path) != "-":
            refuse_to_replace(path, lambda start: start.startswith((b'[{"frame_id"', b"[]")))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        try:
            yield append
        finally:
            if next(count):
                file.write("\n]\n")
            elif str(path) == "-" or not path.stat().st_size:
                print("[]", file=file if str(path) == "-" else stack.enter_context(path.open("w")))


@contextmanager
def _kept_anyway(path: Path) -> Iterator[Path]:
    """Like `replacing`, but what was written takes its place even if the block fails."""
    with ExitStack() as stack:
        draft = stack.enter_context(replacing(path))
        try:
            yield draft
        finally:
            if draft.exists():
                stack.close()


@contextmanager
def terminating_gently() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C does, so that files are finished."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
