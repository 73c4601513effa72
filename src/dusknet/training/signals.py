"""Turns Ctrl-C, a hang-up and a lost terminal into a request to save and stop."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

_HANG_UP = getattr(signal, "SIGHUP", None)
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, _HANG_UP or signal.Signals["SIGBREAK"]]
_BROKEN_PIPE = 13
"""The number of SIGPIPE, which Windows lacks."""


@contextmanager
def stopping_on_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """Calls `stop` at a signal, or when printing fails, and yields the list of those signals' numbers.

    A second Ctrl-C or SIGTERM acts at once. A second hang-up does not, for a closing terminal sends two.
    """
    received: list[int] = []
    is_under_nohup = _HANG_UP is not None and signal.getsignal(_HANG_UP) == signal.SIG_IGN

    def handle(number: int, _: object = None) -> None:
        received.append(number)
        stop()
        if number in previous and number != _HANG_UP:
            signal.signal(number, previous[number])

    previous = {n: signal.signal(n, handle) for n in STOP_SIGNALS if not (n == _HANG_UP and is_under_nohup)}
    with ExitStack() as stack:
        for number, handler in previous.items():
            stack.callback(signal.signal, number, handler)
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            stack.enter_context(redirect(cast(TextIO, _GuardedStream(stream, lambda: handle(_BROKEN_PIPE)))))
        yield received


class _GuardedStream:
    """A text stream that calls `on_failure` where it would raise: its terminal, its reader or its disk is gone."""

    def __init__(self, stream: TextIO, on_failure: Callable[[], None]) -> None:
        self._stream, self._on_failure = stream, on_failure

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._guard():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._guard():
            self._stream.flush()

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            # What is still buffered would fail again when Python exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
            self._on_failure()
