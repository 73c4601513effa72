"""Spawns the other ranks of a run that has several devices on one machine."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from dusknet.errors import DusknetError
from dusknet.training.distributed.process_group import ProcessGroup, RankLostError
from dusknet.training.signals import STOP_SIGNALS

Prepare = Callable[[ProcessGroup], Iterable[object]]
"""Makes a rank's run. Iterating the run trains."""


@contextmanager
def spawned_ranks(group: ProcessGroup, prepare: Prepare) -> Iterator[ProcessGroup]:
    """Starts every rank but the leader, and yields the leader's group once all are ready to join it."""
    context, processes, pipes = multiprocessing.get_context("spawn"), [], []
    with tempfile.TemporaryDirectory() as folder:
        group = group._replace(store_file=Path(folder, "store_file"))
        try:
            for rank in range(1, group.size):
                ours, theirs = context.Pipe(duplex=False)
                own = group._replace(rank=rank, local_rank=rank)
                processes.append(context.Process(target=_run_rank, args=(prepare, own, theirs), daemon=True))
                processes[-1].start()
                theirs.close()
                pipes.append(ours)
            for pipe in pipes:
                if problem := _report(pipe):
                    raise problem
            try:
                yield group
            except RankLostError as error:
                raise next((_report(pipe) for pipe in pipes if pipe.poll()), None) or error from None
        finally:
            for process in processes:
                process.kill()
                process.join()


def _report(pipe: Connection) -> DusknetError | None:
    """Waits for a rank's next message: None if it is ready, or else its error."""
    try:
        problem: DusknetError | None = pipe.recv()
    except EOFError:
        return RankLostError()
    return problem


def _run_rank(prepare: Prepare, group: ProcessGroup, pipe: Connection) -> None:
    """A spawned rank's main function. It prints nothing and ignores signals: the leader decides when all stop."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    threading.Thread(target=_end_with_leader, daemon=True).start()
    try:
        run = iter(prepare(group))
        pipe.send(None)
        for _ in run:
            pass
    except DusknetError as error:
        pipe.send(DusknetError(str(error)))
        sys.exit(1)


def _end_with_leader() -> None:
    """Ends this process when the leader's ends, even by a kill."""
    if leader := multiprocessing.parent_process():
        leader.join()
        os._exit(1)
