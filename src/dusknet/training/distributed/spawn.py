"""The other processes of a run that has several devices on one machine."""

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
"""Makes a rank's run, which iterating carries out."""


@contextmanager
def spawned_ranks(group: ProcessGroup, prepare: Prepare) -> Iterator[ProcessGroup]:
    """Starts every rank but the leader's, and gives the leader its group once all are ready to meet."""
    context, processes, lines = multiprocessing.get_context("spawn"), [], []
    with tempfile.TemporaryDirectory() as folder:
        group = group._replace(store_file=Path(folder, "store_file"))
        try:
            for rank in range(1, group.size):
                ours, theirs = context.Pipe(duplex=False)
                own = group._replace(rank=rank, local_rank=rank)
                processes.append(context.Process(target=_follow, args=(prepare, own, theirs), daemon=True))
                processes[-1].start()
                theirs.close()
                lines.append(ours)
            for line in lines:
                if problem := _heard(line):
                    raise problem
            try:
                yield group
            except RankLostError as error:
                raise next((_heard(line) for line in lines if line.poll()), None) or error from None
        finally:
            for process in processes:
                process.kill()
                process.join()


def _heard(line: Connection) -> DusknetError | None:
    try:
        problem: DusknetError | None = line.recv()
    except EOFError:
        return RankLostError()
    return problem


def _follow(prepare: Prepare, group: ProcessGroup, line: Connection) -> None:
    """Says None when it is ready, and any error. The leader does the talking, and decides when all stop."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    warnings.simplefilter("ignore")
    threading.Thread(target=_end_with_leader, daemon=True).start()
    try:
        run = iter(prepare(group))
        line.send(None)
        for _ in run:
            pass
    except DusknetError as error:
        line.send(DusknetError(str(error)))
        sys.exit(1)


def _end_with_leader() -> None:
    if leader := multiprocessing.parent_process():
        leader.join()
        os._exit(1)
