"""Reading an open source: learning what it is, and decoding its frames."""

import errno
import functools
import itertools
import math
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from av.stream import Discard

from dusknet.errors import DusknetError, naming, warn
from dusknet.vision.pictures import Pixels
from dusknet.vision.sources import UNSPECIFIED, Display, Moment, Video
from dusknet.vision.video.opening import open_video, reason_for

Kind = Literal["picture", "finite", "live"]

_SEGMENTED = {"hls", "dash"}
_STATE_THEIR_LENGTH = {"mov", "matroska", "flv", "mxf", "hls"}
"""Formats whose header has the duration. FFmpeg estimates that of others from what is left of the file."""
_SECONDS_MISSING_IN_A_CUT = 0.5
_SECONDS_OF_REORDERING = 1
_SECONDS_OF_A_JUMP = 10
"""In a format whose timestamps may restart, a longer gap is a restart, as it is for the ffmpeg command."""
_SECONDS_OF_LOOKING, _SECONDS_OF_BACKLOG = 0.5, 30
"""How long a download is read to see if it outruns the clock, and more video than any live source sends at once."""
_JPEGS_IN_A_PHOTO = 3
"""A phone's photo may hold a gain map and a depth map, as further JPEGs."""
_HEIF_BRANDS = {"avif", "heic", "heix", "mif1"}
_MATRICES = {0, 1, 4, 5, 6, 7, 9}
"""The colour matrices that FFmpeg converts. It refuses others, which in practice are a camera's wrong tags."""


class VideoReader(AbstractContextManager["VideoReader"]):
    """One connection to a source, whose `kind` is learnt from what it sends."""

    def __init__(self, video: Video) -> None:
        self.video, self._opened_at = video, time.monotonic()
        self._failure: str | None = None
        self._damaged, self._end = 0, 0.0
        with ExitStack() as self._resources:
            self._use(open_video(video))
            self.kind = self._kind()
            if self.kind == "finite" and self._cannot_seek():
                with naming(video, "download"):
                    file = self._resources.enter_context(tempfile.TemporaryFile())
                    file.writelines(self._download())
                    file.seek(0)
                    self._use(av.open(file, "r"))
            self._stream.codec_context.thread_type = "SLICE" if self.kind == "live" else "AUTO"
            self._resources = self._resources.pop_all()

    def _use(self, container: Any) -> None:
        self._container = self._resources.enter_context(container)
        self.format = container.format.name.partition(",")[0]
        self._stream = container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            raise DusknetError(f"{self.video}: it has no video{' that FFmpeg can decode' * (self._stream is not None)}")
        self._rate, self._has_size = Fraction(self._stream.guessed_rate or 25), (container.size or 0) > 0
        self._packets, self._looked_at = self._demuxed(container, self._stream), deque[Any]()

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    @property
    def is_segmented(self) -> bool:
        """Whether frames arrive seconds at a time, as in HLS."""
        return self.format in _SEGMENTED

    def picture(self) -> bytes:
        """The file of a source that is a picture."""
        if self.format == "jpeg_pipe":  # its packets are the whole file, and a camera's snapshot is asked for once
            return b"".join(map(bytes, self._looked_at))
        return b"".join(self._download())

    def moments(self) -> Iterator[Moment]:
        """Every frame that can be decoded. A failure or a missing end raises after the last of them."""
        clock = _Clock(1 / self._rate, bool(self._container.format.flags & av.format.Flags.ts_discont.value))
        aspect, live, number = Fraction(self._stream.sample_aspect_ratio or 1), self.kind == "live", -1
        for number, frame in enumerate(self._frames()):
            stamp = frame.dts if self.format == "avi" else frame.pts  # AVI stores no presentation times
            seconds = clock.time_of(None if stamp is None else float(stamp * self._stream.time_base), frame.key_frame)
            if frame.colorspace not in _MATRICES:
                frame.colorspace = UNSPECIFIED
            turns = round(frame.rotation / 90)
            colours = (frame.colorspace, frame.color_primaries, frame.color_trc)
            display = Display(1 / aspect if turns % 2 else aspect, *colours)
            yield Moment(self.video, number, seconds, self._rate, functools.partial(_rgb, frame, turns), live, display)
        self._check_failure()
        if not live:
            self._check_whole(number + 1)

    def _kind(self) -> Kind:
        container = self._container
        if not isinstance(self.video.source, str):
            return "finite" if isinstance(self.video.source, Path) else "live"
        if self.is_segmented or not self.video.source.lower().startswith("http"):
            return "finite" if container.duration else "live"
        if self._is_picture():
            return "picture"
        if self._has_size and self.format != "mpjpeg":
            return "finite"
        # Until it ends, a fragmented MP4's duration is only that of its first fragment.
        if self._stream.frames if self.format == "mov" else container.duration:
            return "finite"
        return "live" if self.format == "mpjpeg" or not self._outruns_the_clock() else "finite"

    def _is_picture(self) -> bool:
        if self.format == "jpeg_pipe":
            self._looked_at += itertools.islice(self._packets, _JPEGS_IN_A_PHOTO + 1)
            return len(self._looked_at) <= _JPEGS_IN_A_PHOTO
        is_heif = self._container.metadata.get("major_brand") in _HEIF_BRANDS
        return is_heif or self.format.endswith("_pipe") or self.format in ("jpeg_mpf", "gif", "apng", "webp_anim")

    def _outruns_the_clock(self) -> bool:
        """Whether a download of no stated length comes faster than a live source could send it."""
        deadline = time.monotonic() + _SECONDS_OF_LOOKING
        for packet in self._packets:
            self._looked_at.append(packet)
            if len(self._looked_at) / self._rate > _SECONDS_OF_BACKLOG:
                return True
            if time.monotonic() > deadline:
                return False
        return not self._failure and len(self._looked_at) / self._rate > 2 * (time.monotonic() - self._opened_at)

    def _cannot_seek(self) -> bool:
        """Whether this is an MP4 with its index at its end, from a server that cannot go back to the start."""
        if self.format != "mov" or not isinstance(self.video.source, str) or self._looked_at:
            return False
        self._looked_at += itertools.islice(self._packets, 1)
        return not self._looked_at

    def _download(self) -> Iterator[bytes]:
        """The bytes at the address, over a new connection."""
        self._container.close()
        self._failure = None
        with open_video(self.video, "data") as container:
            yield from map(bytes, self._demuxed(container, container.streams[0]))
        self._end = 0
        self._check_failure()

    def _demuxed(self, container: Any, stream: Any) -> Iterator[Any]:
        """One stream's packets. Those of the others count towards `_end`, since the sound may outlast the video."""
        for other in container.streams:
            if self.is_segmented and other.index != stream.index:  # or every variant of the video would be downloaded
                other.discard = Discard.all
        while True:
            try:
                for packet in container.demux():
                    if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                        self._end = max(self._end, float((stamp + (packet.duration or 0)) * packet.time_base))
                    if packet.size and packet.stream.index == stream.index:
                        yield packet
                return
            except av.BlockingIOError:  # a camera on macOS has no frame yet
                time.sleep(0.002)
            except (av.FFmpegError, OSError) as error:
                # Where a server states no length, FFmpeg takes the end of its answer for an I/O error.
                is_end = error.errno == errno.EIO and isinstance(self.video.source, str) and not self._has_size
                self._failure = None if is_end else reason_for(error)
                return

    def _frames(self) -> Iterator[Any]:
        looked_at = (self._looked_at.popleft() for _ in range(len(self._looked_at)))
        for packet in itertools.chain(looked_at, self._packets, [None]):  # None flushes the decoder
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                self._damaged += 1
                continue
            self._damaged += any(frame.is_corrupt for frame in frames)
            yield from frames

    def _check_failure(self) -> None:
        if self._failure:
            raise DusknetError(f"{self.video}: cannot read it: {self._failure}")

    def _check_whole(self, frames: int) -> None:
        if self.format == "avi":
            stated = float(self._stream.frames * self._stream.time_base)
        else:
            stated = (self._container.duration or 0) / av.time_base if self.format in _STATE_THEIR_LENGTH else 0
        if stated - self._end > max(_SECONDS_MISSING_IN_A_CUT, 2 / float(self._rate)):
            raise DusknetError(f"{self.video}: it ends after {self._end:.1f} of its {stated:.1f} s; it may be cut off")
        if not frames:
            raise DusknetError(f"{self.video}: none of its frames can be decoded")
        if self._damaged:
            warn(f"{self.video}: it is damaged, so some frames are missing or spoilt")


class _Clock:
    """Turns timestamps into times that begin at 0 and never go back, even where two recordings were joined."""

    def __init__(self, step: Fraction, may_jump: bool) -> None:
        self._step, self._longest_gap = float(step), _SECONDS_OF_A_JUMP if may_jump else math.inf
        self._time, self._offset = -self._step, math.nan

    def time_of(self, stamp: float | None, is_keyframe: bool) -> float:
        gap = math.nan if stamp is None else stamp + self._offset - self._time
        if -_SECONDS_OF_REORDERING < gap < 0 and not is_keyframe:  # after damage, frames may come out of order
            return self._time
        self._time += gap if 0 <= gap <= self._longest_gap else self._step
        if stamp is not None:
            self._offset = self._time - stamp
        return self._time


def _rgb(frame: Any, turns: int) -> Pixels:
    return np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), turns))


def frame_count(video: Video) -> int | None:
    """The number of frames that a file's header states. An address or a camera is not opened for it."""
    if isinstance(video.source, Path) and video.source.is_file():
        with suppress(DusknetError), open_video(video) as container:  # the error is reported in the video's turn
            return sum(stream.frames for stream in container.streams.video[:1]) or None
    return None
