"""Where results are written. Nothing but an earlier result is ever replaced."""

import itertools
import json
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from PIL import Image, PngImagePlugin

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import replacing
from dusknet.inference.streaming import Frame
from dusknet.vision.sources import Moment

_SIGNATURE = "Annotated by dusknet"
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png")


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


def is_annotated(path: Path) -> bool:
    if path.suffix.lower() in PICTURE_SUFFIXES:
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
