"""Detection in many pictures at once, with results in order."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet.ahead import ahead
from dusknet.errors import DusknetError
from dusknet.vision.detections import Detections
from dusknet.vision.pictures import Picture, Pixels
from dusknet.vision.sources import Moment, Sources, Video, each_source


class Frame(NamedTuple):
    source: Path | str | None
    """The file, or the live source's name; None for a picture that was given in memory."""
    image: Pixels
    detections: Detections
    moment: Moment | None = None
    """In a video: the frame's `number`, and its `time` in seconds."""


class Streamer(NamedTuple):
    read: Callable[[Picture], Pixels]
    detect: Callable[[Pixels], Detections]
    threads: int
    work_alone: Callable[[], None] | None = None
    """If given, threads call it and then detect side by side. Otherwise they only read ahead."""

    def frames(self, sources: Sources, on_error: Callable[[DusknetError], object] | None = None) -> Iterator[Frame]:
        def is_live(item: object) -> bool:
            return isinstance(item, Moment) and item.video.live

        for live, items in itertools.groupby(_items(sources), is_live):
            # Working ahead of a live source would only make its frames stale.
            for prepared in (
                map(self._prepare, items) if live else ahead(self._prepare, items, self.threads, self.work_alone)
            ):
                if not isinstance(prepared, DusknetError):
                    yield prepared()
                elif on_error is None:
                    raise prepared
                else:
                    on_error(prepared)

    def _prepare(self, item: "Picture | Moment | DusknetError") -> Callable[[], Frame] | DusknetError:
        if isinstance(item, DusknetError):
            return item
        try:
            pixels = item.pixels() if isinstance(item, Moment) else self.read(item)
        except DusknetError as error:
            return error
        moment, found = item if isinstance(item, Moment) else None, self.detect(pixels) if self.work_alone else None
        origin = moment.video.source if moment else item
        source = origin if isinstance(origin, Path) else moment and str(moment.video)
        return lambda: Frame(source or None, pixels, self.detect(pixels) if found is None else found, moment)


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
