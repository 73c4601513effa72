"""Detection in many pictures at once, with results in order."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet.errors import DusknetError
from dusknet.utils.prefetch import prefetching_map
from dusknet.vision.detections import Detections
from dusknet.vision.pictures import Picture, Pixels, packed
from dusknet.vision.sources import Moment, Sources, Video, each_source


@dataclass(frozen=True, eq=False)
class Frame:
    source: Path | str | None
    """The file, or the live source's name; None for a picture that was given in memory."""
    _pixels: Pixels = field(repr=False)
    detections: Detections
    moment: Moment | None = None
    """In a video: the frame's `number`, and its `time` in seconds."""

    @functools.cached_property
    def image(self) -> Pixels:
        return packed(self._pixels)


class _Read(NamedTuple):
    source: Path | str | None
    pixels: Pixels
    moment: Moment | None
    detections: Detections | None


class Streamer(NamedTuple):
    read: Callable[[Picture], Pixels]
    detect: Callable[[Sequence[Pixels]], list[Detections]]
    threads: int
    work_alone: Callable[[], None] | None = None
    """If given, threads call it and then detect side by side. Otherwise they only read ahead."""
    batch: int = 1

    def frames(self, sources: Sources, on_error: Callable[[DusknetError], object] | None = None) -> Iterator[Frame]:
        def is_live(item: object) -> bool:
            return isinstance(item, Moment) and item.video.live

        depth = 2 * max(self.threads, self.batch)
        for live, items in itertools.groupby(_items(sources), is_live):
            if live:  # working ahead of it, or waiting for a batch, would only make its frames stale
                for item in items:
                    yield from self._finish([self._prepare(item)], on_error)
                continue
            prepared = prefetching_map(self._prepare, items, self.threads, self.work_alone, depth)
            while batch := list(itertools.islice(prepared, self.batch)):
                yield from self._finish(batch, on_error)

    def _prepare(self, item: "Picture | Moment | DusknetError") -> _Read | DusknetError:
        if isinstance(item, DusknetError):
            return item
        try:
            pixels = item.pixels() if isinstance(item, Moment) else self.read(item)
        except DusknetError as error:
            return error
        moment = item if isinstance(item, Moment) else None
        origin = moment.video.source if moment else item
        source = origin if isinstance(origin, Path) else moment and str(moment.video)
        return _Read(source or None, pixels, moment, self.detect([pixels])[0] if self.work_alone else None)

    def _finish(
        self, batch: list[_Read | DusknetError], on_error: Callable[[DusknetError], object] | None
    ) -> Iterator[Frame]:
        waiting = [item.pixels for item in batch if isinstance(item, _Read) and item.detections is None]
        found = iter(self.detect(waiting) if waiting else ())
        for item in batch:
            if isinstance(item, _Read):
                yield Frame(
                    item.source, item.pixels, next(found) if item.detections is None else item.detections, item.moment
                )
            elif on_error is None:
                raise item
            else:
                on_error(item)


def _items(sources: Sources) -> Iterator["Picture | Moment | DusknetError"]:
    """A video's failure is passed along, so that it is reported after the frames before it."""
    for source in each_source(sources):
        if not isinstance(source, Video):
            # An array may be a buffer that its source fills again while this one still waits.
            yield source.copy() if isinstance(source, np.ndarray) else source
            continue
        try:
            from dusknet.vision.video import moments

            yield from moments(source)
        except DusknetError as error:
            yield error
