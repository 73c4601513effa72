"""A map that prepares the next few results in threads while the caller uses the present one."""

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
    """Like `map`, with threads that work `depth` items ahead. Taking an item must not block for long."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future

    from dusknet.utils.workers import Workers

    workers, pending = Workers(threads, "dusknet-prefetch", start_thread), deque[Future[Result]]()
    try:
        for item in itertools.chain(first, items):
            pending.append(workers.submit(work, item))
            if len(pending) > depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        workers.stop()
