"""A thread pool that still takes work after the main thread has ended, which ThreadPoolExecutor refuses to."""

import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_Jobs: TypeAlias = "SimpleQueue[tuple[Future[Any], Callable[[Any], Any], Any] | None]"


class Workers:
    """`count` threads that share a queue of jobs. Each calls `start_thread` before its first job."""

    def __init__(self, count: int, name: str, start_thread: Callable[[], object] | None = None) -> None:
        self._jobs: _Jobs = SimpleQueue()
        arguments = (self._jobs, start_thread)
        threads = [threading.Thread(target=_serve, name=name, args=arguments, daemon=True) for _ in range(count)]
        for thread in threads:
            thread.start()
        self.stop = weakref.finalize(self, _stop, self._jobs, threads)
        """Cancels the jobs that have not begun, and waits for the others. It is also called before Python exits."""

    def submit(self, work: Callable[[Item], Result], item: Item) -> Future[Result]:
        future: Future[Result] = Future()
        self._jobs.put((future, work, item))
        return future

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        futures = [self.submit(work, item) for item in items]
        return [future.result() for future in futures]


def _serve(jobs: _Jobs, start_thread: Callable[[], object] | None) -> None:
    while job := jobs.get():
        future, work, item = job
        try:
            if start_thread:
                start_thread()
                start_thread = None
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)
        del job, future, work, item  # through these, an idle thread would keep the pool's owner alive


def _stop(jobs: _Jobs, threads: list[threading.Thread]) -> None:
    with suppress(Empty):
        while job := jobs.get_nowait():
            job[0].cancel()
    for _ in threads:
        jobs.put(None)
    for thread in threads:
        if thread is not threading.current_thread():
            thread.join()
