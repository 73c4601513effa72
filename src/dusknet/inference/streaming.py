"""Detection over many sources at once. Pictures and videos give their results in order, and live sources in turns."""

import copy
import functools
import itertools
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, cast

import numpy as np
from PIL import Image

from dusknet.errors import DusknetError, naming
from dusknet.vision.detections import Detections
from dusknet.vision.origin import Origin
from dusknet.vision.pictures import Picture, Pixels, packed
from dusknet.vision.sources import Moment, Sources, Video, each_source, is_one_source

if TYPE_CHECKING:
    from concurrent.futures import Future

    from dusknet.utils.multiplexer import Multiplexer

_SECONDS_TO_FILL_A_BATCH = 0.02


@dataclass(frozen=True, eq=False)
class Frame:
    """A picture or a frame of a video, with what was found in it."""

    source: Path | str | None
    """The file, or the public name of an address or a camera; None for a picture that was given in memory."""
    _pixels: Pixels = field(repr=False)
    detections: Detections
    moment: Moment | None = None
    """In a video: the frame's `number`, and its `time` in seconds."""
    is_blurred: bool = False

    @functools.cached_property
    def image(self) -> Pixels:
        """The pixels that the boxes refer to."""
        return packed(self._pixels)

    @property
    def is_live(self) -> bool:
        """Whether it is from a camera or a broadcast, and so cannot be had again."""
        return self.moment is not None and self.moment.live

    def blurred(self) -> "Frame":
        """The frame with its boxes blurred, in `image` and in whatever is drawn, cropped or saved from it."""
        pixels, found = np.asarray(self.detections.blur(self._pixels)), copy.copy(self.detections)
        found.origin = Origin(pixels)
        return replace(self, _pixels=pixels, detections=found, is_blurred=True)


class _Encoded(NamedTuple):
    """A picture's file, already read or downloaded."""

    source: Path | str
    content: bytes


class _Decoded(NamedTuple):
    """A Frame whose detections may be still to come."""

    source: Path | str | None
    pixels: Pixels
    moment: Moment | None
    detections: Detections | None


_Input: TypeAlias = "Picture | _Encoded | Moment | DusknetError"
"""An error travels in its picture's place, so that it is reported after the results before it."""
_Prepared: TypeAlias = _Decoded | DusknetError
OnError: TypeAlias = Callable[[DusknetError], object] | None


class Streamer(NamedTuple):
    """The pipeline behind `Model.stream`: one thread reads the sources, a pool decodes, and the caller gets results."""

    read: Callable[[Picture], Pixels]
    detect: Callable[[Sequence[Pixels]], list[Detections]]
    threads: int
    start_thread: Callable[[], None] | None = None
    """If given, the pool's threads call it and then detect side by side. Otherwise the caller's thread detects."""
    batch: int = 1
    every: int = 1
    """Of each video, only every so many frames are taken."""

    def frames(self, sources: Sources, on_error: OnError = None) -> Iterator[Frame]:
        """Each result as soon as it, and those before it, are ready."""
        while isinstance(sources, list | tuple) and len(sources) == 1:
            (sources,) = sources
        found = each_source(sources)
        if is_one_source(sources):
            first = list(itertools.islice(found, 2))
            if len(first) == 1 and not isinstance(first[0], Video):  # a lone picture is worth no pool
                yield from self._finish([self._prepare(first[0])], on_error)
                return
            found = itertools.chain(first, found)
        # An iterator may write each picture to one file, or delete the file once it has gone on.
        files_may_change = not (is_one_source(sources) or isinstance(sources, list | tuple))
        yield from self._pipelined((self._snapshot(source, files_may_change) for source in found), on_error)

    def _pipelined(self, sources: Iterable["_Input | Video"], on_error: OnError) -> Iterator[Frame]:
        from dusknet.utils.multiplexer import Multiplexer
        from dusknet.utils.workers import Workers

        with ExitStack() as stack:
            workers = Workers(self.threads, "dusknet-stream", self.start_thread)
            stack.callback(workers.stop)
            ready = stack.enter_context(closing(Multiplexer["Future[_Prepared] | Moment | DusknetError"]()))
            jobs = (workers.submit(self._prepare, item) for item in _finite_inputs(sources, ready, self.every))
            ready.add(jobs, depth=2 * max(self.threads, self.batch))
            while batch := ready.take(self.batch, _SECONDS_TO_FILL_A_BATCH):
                # A live frame is prepared only now, so that it is the newest and every thread works on it.
                prepared = [self._prepare(x) if isinstance(x, Moment | DusknetError) else x.result() for x in batch]
                yield from self._finish(prepared, on_error)

    def _snapshot(self, source: "Picture | Video | DusknetError", files_may_change: bool) -> "_Input | Video":
        """A source as it is now. Whoever gave it may fill its buffer again, or turn its page, while it waits."""
        try:
            if isinstance(source, Image.Image):
                return self.read(source)
            if isinstance(source, Path) and files_may_change and os.path.isfile(source):  # noqa: PTH113 (never raises)
                with naming(source):
                    return _Encoded(source, source.read_bytes())
        except DusknetError as error:
            return error
        if isinstance(source, bytearray | memoryview):
            return bytes(source)
        return source.copy() if isinstance(source, np.ndarray) else source

    def _prepare(self, item: _Input) -> _Prepared:
        if isinstance(item, DusknetError):
            return item
        source: Path | str | None
        try:
            if isinstance(item, Moment):
                source, pixels = item.video.name, item.pixels()
            elif isinstance(item, _Encoded):
                source, pixels = item.source, self._read_named(item)
            else:
                source, pixels = item if isinstance(item, Path) else None, self.read(item)
        except DusknetError as error:
            return error
        detections = self.detect([pixels])[0] if self.start_thread else None
        return _Decoded(source, pixels, item if isinstance(item, Moment) else None, detections)

    def _read_named(self, file: _Encoded) -> Pixels:
        try:
            return self.read(file.content)
        except DusknetError as error:
            raise DusknetError(f"{file.source}: {str(error).removeprefix('the picture: ')}") from error

    def _finish(self, batch: list[_Prepared], on_error: OnError) -> Iterator[Frame]:
        waiting = [item.pixels for item in batch if isinstance(item, _Decoded) and item.detections is None]
        found = iter(self.detect(waiting) if waiting else ())
        for item in batch:
            if isinstance(item, _Decoded):
                detections = next(found) if item.detections is None else item.detections
                yield Frame(item.source, item.pixels, detections, item.moment)
            elif on_error is None:
                raise item
            else:
                on_error(item)


def _finite_inputs(
    sources: Iterable["_Input | Video"], ready: "Multiplexer[Future[_Prepared] | Moment | DusknetError]", every: int
) -> Iterator[_Input]:
    """Pictures, and the frames of finite videos. A live source joins `ready` instead, which keeps its newest frame."""
    watch = None
    for source in sources:
        if not isinstance(source, Video):
            yield source
            continue
        try:
            from dusknet.vision.video.reader import VideoReader
            from dusknet.vision.video.watching import Watch

            reader = VideoReader(source)
            if reader.kind == "live":
                watch = watch or Watch(ready.closed)
                ready.add(_thinned(watch.moments(reader), every, ready.closed), depth=1, drop_oldest=True)
                continue
            with reader:
                if reader.kind == "picture":
                    yield _Encoded(source.name, reader.picture())
                else:
                    yield from _thinned(reader.moments(), every, ready.closed)
        except DusknetError as error:
            yield error


def _thinned(moments: Iterator[Moment | DusknetError], every: int, closed: Event) -> Generator[Moment | DusknetError]:
    """The first frame of each `every`, and any error. The frames between do not delay the end of a `closed` run."""
    with closing(cast("Generator[Moment | DusknetError]", moments)):
        for moment in moments:
            if isinstance(moment, DusknetError):
                yield moment
            elif moment.number % every == 0:
                yield moment._replace(rate=moment.rate / every)
            elif closed.is_set():
                return
