"""Several iterators read as one, without a slow one holding up the others."""

import threading
import time
import weakref
from collections import deque
from collections.abc import Generator
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")

_SECONDS_TO_STOP = 1.0
"""How long closing waits for the threads. One that is blocked in its iterator may never end."""
_SECONDS_TO_WAKE = 0.2
"""On Windows, Ctrl-C does not interrupt a wait for a lock, so the reader wakes this often."""


@dataclass(eq=False)
class _Channel(Generic[Item]):
    items: deque[Item]
    ended: bool = False
    failure: BaseException | None = None


class Multiplexer(Generic[Item]):
    """A thread for each iterator fills a bounded queue, and one reader takes from the queues in turn."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._changed = threading.Condition()
        self._channels = deque[_Channel[Item]]()
        self._threads: list[threading.Thread] = []
        self.close = weakref.finalize(self, _stop, self.closed, self._changed, self._threads)
        """Stops the threads. This also happens before Python exits."""

    def add(self, items: Generator[Item, None, None], depth: int, *, drop_oldest: bool = False) -> None:
        """Starts to read `items`, at most `depth` ahead. With `drop_oldest`, reading never waits for the reader."""
        channel = _Channel(deque[Item](maxlen=depth))
        arguments = (self._fill, channel, items, drop_oldest)
        thread = threading.Thread(target=copy_context().run, args=arguments, name="dusknet-source", daemon=True)
        with self._changed:
            self._channels.append(channel)
            thread.start()
            self._threads.append(thread)

    def take(self, most: int = 1, linger: float = 0) -> list[Item]:
        """Waits for an item, and then `linger` seconds for up to `most`. Nothing means that every iterator has ended.

        An iterator's exception is raised here, after its items.
        """
        taken: list[Item] = []
        with self._changed:
            while self._channels and not taken:
                if drained := next((c for c in self._channels if c.ended and not c.items), None):
                    self._channels.remove(drained)
                    if drained.failure:
                        raise drained.failure
                elif channel := self._next_ready():
                    taken.append(channel.items.popleft())
                else:
                    self._changed.wait(_SECONDS_TO_WAKE)
            deadline = time.monotonic() + linger
            while len(taken) < most:
                if channel := self._next_ready():
                    taken.append(channel.items.popleft())
                elif all(c.ended for c in self._channels) or not self._changed.wait(deadline - time.monotonic()):
                    break
        return taken

    def _next_ready(self) -> _Channel[Item] | None:
        """The next channel in turn that has an item. Its thread is woken, since the caller makes room in it."""
        for _ in range(len(self._channels)):
            self._channels.rotate(-1)
            if self._channels[-1].items:
                self._changed.notify_all()
                return self._channels[-1]
        return None

    def _fill(self, channel: _Channel[Item], items: Generator[Item, None, None], drop_oldest: bool) -> None:
        def can_go_on() -> bool:
            return drop_oldest or len(channel.items) != channel.items.maxlen or self.closed.is_set()

        try:
            with closing(items):
                for item in items:
                    with self._changed:
                        channel.items.append(item)
                        self._changed.notify_all()
                        self._changed.wait_for(can_go_on)
                    if self.closed.is_set():
                        break
        except BaseException as error:
            channel.failure = error
        with self._changed:
            channel.ended = True
            self._changed.notify_all()


def _stop(closed: threading.Event, changed: threading.Condition, threads: list[threading.Thread]) -> None:
    with changed:
        closed.set()
        changed.notify_all()
    deadline = time.monotonic() + _SECONDS_TO_STOP
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join(deadline - time.monotonic())
