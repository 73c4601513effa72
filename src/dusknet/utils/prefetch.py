"""Work on the next few items while the caller uses this one."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetching_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    threads: int,
    start_thread: Callable[[], None] | None = None,
    depth: int = 2,
) -> Iterator[Result]:
    """Like `map`, with threads that work `depth` items ahead."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future

    from dusknet.utils.workers import Workers

    workers, pending = Workers(threads, "dusknet-stream", start_thread), deque[Future[Result]]()
    try:
        for item in itertools.chain(first, items):
            pending.append(workers.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        workers.stop()
