"""The thread pool: Python threads that run the generated dispatcher, and sleep when there is no work."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from dusknet.engines.native.codegen.jit import Generator, function_of
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.runtime.dispatcher import STALLED, Close, Job, Lead, Serve
from dusknet.graph.ops import Array
from dusknet.utils.cores import default_threads

_SPINS, _SPINS_WHEN_CROWDED = 30_000, 200
"""Spins before a waiting thread sleeps: about half a millisecond, or far less when threads outnumber cores."""
_SLEEP_SECONDS = 20e-6


def _until_done(generator: Generator, job: Array, thread: int) -> Callable[[], None]:
    function, address = function_of(generator, host()), job.ctypes.data
    number = ctypes.byref(ctypes.c_int64(thread))

    def call() -> None:
        while function(address, number) == STALLED:
            time.sleep(_SLEEP_SECONDS)

    return call


class _Worker(threading.Thread):
    def __init__(self, job: Array, number: int) -> None:
        super().__init__(name=f"dusknet-{number}", daemon=True)
        self._job = job  # outlives the pool for as long as this thread may read it
        self._serve = _until_done(Serve(), job, number)
        self._asleep = threading.Lock()
        self._retired = False
        self.start()

    def run(self) -> None:
        while self._asleep.acquire() and not self._retired:
            self._serve()

    def wake(self) -> None:
        if self._asleep.locked():
            self._asleep.release()

    def retire(self) -> None:
        self._retired = True
        with suppress(RuntimeError):
            self._asleep.release()


class ThreadPool:
    """Runs one job at a time, on the calling thread and `threads - 1` others."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._job = job = np.zeros(Job.SIZE, np.int64)
        job[Job.THREADS] = threads
        job[Job.SPINS] = _SPINS if threads == 1 or threads <= default_threads() else _SPINS_WHEN_CROWDED
        self._lead, self._close = _until_done(Lead(), job, 0), _until_done(Close(), job, 0)
        self._workers = [_Worker(job, number) for number in range(1, threads)]
        for worker in self._workers:
            weakref.finalize(self, worker.retire)

    def run(self, fields: tuple[int, ...]) -> None:
        """Runs the job whose words from TABLE to LAST_STAGE are `fields`. On return, no worker is still inside it."""
        self._close()  # in case a second Ctrl-C cut the last closing short
        self._job[: len(fields)] = fields
        self._job[Job.TICKET] += 1
        try:
            for worker in self._workers:
                worker.wake()
            self._lead()
        finally:
            self._close()
