"""Following objects from frame to frame, by trackforge's OC-SORT."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, cast

import numpy as np

from dusknet.engines.native.nms import suppress
from dusknet.errors import needing
from dusknet.inference.postprocess import Candidates
from dusknet.inference.selection import Selection
from dusknet.inference.streaming import Frame
from dusknet.vision.boxes import overlap
from dusknet.vision.sources import Video

with needing("track"):
    import trackforge

_SECONDS_UNSEEN = 2
"""How long an object keeps its id while it is hidden or missed."""
_PICTURES_PER_SECOND = 15
"""The rate that is assumed for a series of pictures."""
_SAME_OBJECT = 0.7
"""The IoU above which boxes of different classes are one object. A rider and a bicycle overlap less."""


def tracked(frames: Iterator[Frame], reported: Selection, exponent: float | None) -> Iterator[Frame]:
    """The frames with track ids. All their boxes are tracked, and then only those that `reported` selects are kept."""
    tracker = _Tracker()
    with closing(cast("Generator[Frame]", frames)):
        for frame in frames:
            tracker.update(frame)
            found = frame.detections
            rows = reported.survivors(Candidates(found.relative, found.confidence, found.class_id), exponent)
            yield replace(frame, detections=found[rows])


class _Tracker:
    """Numbers the objects of a stream from 1. Each video is tracked by itself, and all pictures as one series."""

    def __init__(self) -> None:
        self._series: dict[Video | None, tuple[Any, dict[int, int]]] = {}
        self._numbers = itertools.count(1)

    def update(self, frame: Frame) -> None:
        """Sets the `track_id` of the frame's detections. Classes play no part, since an object's may flicker."""
        found, (tracker, numbers) = frame.detections, self._series_of(frame)
        objects = found[suppress(found.relative, found.confidence, np.zeros(len(found)), _SAME_OBJECT)]
        ids = np.full(len(objects), -1)
        boxes = [(box, 1.0, 0) for box in objects.xywh.tolist()]  # the user's threshold has chosen them already
        for track, *_, row in tracker.update(boxes):
            if row is not None:
                ids[row] = numbers[track]
        found.track_id = ids[overlap(found.relative, objects.relative).argmax(1)] if len(found) else ids

    def _series_of(self, frame: Frame) -> tuple[Any, dict[int, int]]:
        """A video's own tracker, and the number in the stream of each of that tracker's ids."""
        video, rate = (frame.moment.video, frame.moment.rate) if frame.moment else (None, _PICTURES_PER_SECOND)
        if video not in self._series or (frame.moment and frame.moment.number == 0 and not frame.is_live):
            tracker = trackforge.OCSORT(max_age=max(1, round(_SECONDS_UNSEEN * rate)))
            self._series[video] = tracker, defaultdict(self._numbers.__next__)
        return self._series[video]
