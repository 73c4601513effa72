"""Video in and out, through PyAV. It is imported late, since it can hang OpenCV's windows."""

import itertools
import sys
import threading
import time
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from dusknet.errors import DusknetError, needing, warn

with needing("video"):
    import av

from dusknet.vision.pictures import Pixels
from dusknet.vision.sources import Moment, Video

_TIMEOUT = 5
_RECONNECTIONS, _PATIENCE = 30, 1.0
_TICK = Fraction(1, 90_000)


def moments(video: Video) -> Iterator[Moment]:
    """Every frame of a file. Of a live source, the newest whenever one is asked for."""
    return _Newest(video).moments() if video.live else _decoded(video, None, itertools.count())


def duration_in_frames(video: Video) -> int | None:
    if video.live:
        return None
    try:
        with _open(video) as container:
            return container.streams.video[0].frames or None
    except (av.FFmpegError, OSError, IndexError):
        return None  # it is reported in its turn


def comment_of(path: Path) -> str:
    try:
        with av.open(str(path)) as container:
            return container.metadata.get("comment", "")
    except (av.FFmpegError, OSError):
        return ""


def _open(video: Video) -> Any:
    if isinstance(video.source, Path) and not video.live:
        return av.open(str(video.source.absolute()))  # absolute, or a colon in its name would be a protocol
    if isinstance(video.source, str):
        return av.open(video.source, options={"rtsp_transport": "tcp"}, timeout=_TIMEOUT)
    if sys.platform == "win32":
        raise DusknetError(f"{video}: cameras cannot be opened by number on Windows; stream OpenCV's frames instead")
    if sys.platform == "darwin":
        return av.open(str(video.source), format="avfoundation", options={"framerate": "30"})
    return av.open(f"/dev/video{video.source}" if isinstance(video.source, int) else str(video.source), format="v4l2")


def _decoded(video: Video, started: float | None, indices: Iterator[int]) -> Iterator[Moment]:
    """A live source's frames are timed by the clock, from `started`: its own times start again with it."""
    try:
        with _open(video) as container:
            if not container.streams.video:
                raise DusknetError(f"{video}: it has no video")
            stream = container.streams.video[0]
            stream.codec_context.thread_type = "SLICE" if video.live else "AUTO"
            rate = stream.guessed_rate or Fraction(25)
            for frame, index in zip(container.decode(stream), indices, strict=False):
                seconds = (
                    index / rate if frame.pts is None else (frame.pts - (stream.start_time or 0)) * frame.time_base
                )
                seconds = seconds if started is None else time.monotonic() - started
                yield Moment(video, index, float(seconds), rate, lambda frame=frame: _upright(frame))  # type: ignore[misc]
            if started is None and stream.frames and next(indices) < 0.9 * stream.frames:
                raise DusknetError(f"{video}: it ends before its {stream.frames} frames; it may be cut off")
    except (av.FFmpegError, OSError) as error:
        raise DusknetError(f"{video}: cannot read it: {error.strerror}") from None  # the cause would show a password


def _upright(frame: Any) -> Pixels:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))


class _Newest:
    """Decodes all the time in a thread, keeps only the last frame, and reconnects when the source goes away."""

    def __init__(self, video: Video) -> None:
        self._video, self._changed = video, threading.Condition()
        self._newest: Moment | None = None
        self._failure: Exception | None = None
        self._wanted = True

    def moments(self) -> Iterator[Moment]:
        reader = threading.Thread(target=self._read, name="dusknet-video", daemon=True)
        reader.start()
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._newest or self._failure)
                    moment, self._newest = self._newest, None
                if moment is None:
                    raise self._failure or AssertionError()
                yield moment
        finally:
            self._wanted = False
            reader.join(1)

    def _read(self) -> None:
        started, indices, failures = time.monotonic(), itertools.count(), _RECONNECTIONS  # the first must succeed
        while self._wanted:
            problem: Exception = DusknetError(f"{self._video}: the stream ended")
            try:
                for moment in _decoded(self._video, started, indices):
                    failures = 0
                    with self._changed:
                        self._newest = moment
                        self._changed.notify()
                    if not self._wanted:
                        return
            except Exception as error:
                problem = error
            if (failures := failures + 1) > _RECONNECTIONS:
                with self._changed:
                    self._failure = problem
                    self._changed.notify()
                return
            if failures == 1:
                warn(f"{problem}; reconnecting")
            time.sleep(_PATIENCE)


class VideoWriter:
    """H.264, in the container that the suffix names, with each frame at its source's time."""

    def __init__(self, path: Path, comment: str) -> None:
        try:
            self._container = av.open(str(path.absolute()), "w")
        except ValueError as error:
            raise DusknetError(f"{path.suffix or path} is no kind of video file; use .mp4, .mkv or .avi") from error
        self._container.metadata["comment"] = comment
        self._evenly_spaced = path.suffix.lower() == ".avi"
        self._stream: Any = None
        self._last = -1

    def write(self, picture: Image.Image, moment: Moment) -> None:
        tick = 1 / moment.rate if self._evenly_spaced else _TICK
        if self._stream is None:
            codec = "libvpx-vp9" if self._container.format.name == "webm" else "libx264"
            self._stream = self._container.add_stream(codec, moment.rate, {"preset": "ultrafast", "crf": "23"})
            encoder = self._stream.codec_context
            # Colour is stored for pairs of pixels, so sides must be even.
            encoder.width, encoder.height = (side + side % 2 for side in picture.size)
            self._stream.time_base = encoder.time_base = tick
        frame = av.VideoFrame.from_ndarray(np.asarray(picture), "rgb24")
        self._last = max(self._last + 1, round(moment.time / tick))
        frame.pts, frame.time_base = self._last, tick
        self._mux(self._stream.encode(frame), moment.rate)
        self._rate = moment.rate

    def _mux(self, packets: list[Any], rate: Fraction) -> None:
        for packet in packets:
            packet.duration = round(1 / rate / packet.time_base)  # or the last frame would have none
            self._container.mux(packet)

    def close(self) -> None:
        if self._stream is not None:
            self._mux(self._stream.encode(), self._rate)
        self._container.close()
