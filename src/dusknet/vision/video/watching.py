"""Following live sources for as long as they last."""

import itertools
import threading
import time
from collections.abc import Generator, Iterator

from dusknet.errors import DusknetError, warn
from dusknet.vision.sources import Moment
from dusknet.vision.video.reader import VideoReader

_SECONDS_BETWEEN_TRIES = 1.0
_SECONDS_TO_GIVE_UP = 30.0
_SECONDS_OF_A_STALL = 1.0


class Watch:
    """The live sources of one run. A lost one is tried again until all of them have been silent for a while."""

    def __init__(self, stopped: threading.Event) -> None:
        self._stopped, self._last_frame_at = stopped, time.monotonic()

    def moments(self, first: VideoReader) -> Generator[Moment | DusknetError, None, None]:
        """A source's frames over all its connections. They are timed by the clock, since its own times restart."""
        video, numbers, started = first.video, itertools.count(), time.monotonic()
        reader: VideoReader | None = first
        was_flowing, self._last_frame_at = True, started
        while True:
            problem = DusknetError(f"{video}: the stream ended")
            try:
                with reader or VideoReader(video) as reader:
                    if reader.is_segmented and reader.kind == "finite":  # the playlist says that the broadcast is over
                        return
                    for moment in self._paced(reader.moments()) if reader.is_segmented else reader.moments():
                        was_flowing, self._last_frame_at = True, time.monotonic()
                        yield moment._replace(number=next(numbers), time=time.monotonic() - started, live=True)
            except DusknetError as error:
                problem = error
            if time.monotonic() - self._last_frame_at > _SECONDS_TO_GIVE_UP and not was_flowing:
                yield problem
                return
            if was_flowing:
                warn(f"{problem}; reconnecting")
            reader, was_flowing = None, False
            if self._stopped.wait(_SECONDS_BETWEEN_TRIES):
                return

    def _paced(self, moments: Iterator[Moment]) -> Iterator[Moment]:
        """Frames at the speed at which they were filmed. Unpaced, all but the last of a segment would be dropped."""
        origin = time.monotonic()
        for moment in moments:
            early = origin + moment.time - time.monotonic()
            if early < -_SECONDS_OF_A_STALL:
                origin -= early
            self._stopped.wait(early)
            yield moment
