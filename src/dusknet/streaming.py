"""Detection in many pictures at once, with results in order."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from dusknet.errors import DusknetError
from dusknet.vision.detections import Detections
from dusknet.vision.pictures import Picture, Pixels

Item = TypeVar("Item")
Result = TypeVar("Result")


class Frame(NamedTuple):
    source: Path | None
    """The file, if the picture came from one."""
    image: Pixels
    detections: Detections


def frames(
    pictures: Iterable[Picture],
    read: Callable[[Picture], Pixels],
    detect: Callable[[Pixels], Detections],
    threads: int,
    work_alone: Callable[[], None] | None,
    on_error: Callable[[DusknetError], object] | None,
) -> Iterator[Frame]:
    """Threads read ahead. They detect too if there is a `work_alone`, which each of them calls first."""

    def prepare(picture: Picture) -> tuple[Path | None, Pixels, Detections | None] | DusknetError:
        try:
            pixels = read(picture)
        except DusknetError as error:
            return error
        return picture if isinstance(picture, Path) else None, pixels, detect(pixels) if work_alone else None

    # An array may be a buffer that its source fills again while this one still waits.
    owned = (picture.copy() if isinstance(picture, np.ndarray) else picture for picture in pictures)
    for prepared in ahead(prepare, owned, threads, work_alone):
        if not isinstance(prepared, DusknetError):
            source, pixels, found = prepared
            yield Frame(source, pixels, detect(pixels) if found is None else found)
        elif on_error is None:
            raise prepared
        else:
            on_error(prepared)


def ahead(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, start_thread: Callable[[], None] | None = None
) -> Iterator[Result]:
    """Like `map`, with threads that work a few items ahead."""
    items = iter(items)
    first = list(itertools.islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    executor = ThreadPoolExecutor(threads, "dusknet-stream", start_thread)
    pending: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(first, items):
            pending.append(executor.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
