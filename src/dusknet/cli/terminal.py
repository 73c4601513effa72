"""Output for people. Names and paths are shown as plain text, whatever they hold."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO, TypeVar

T = TypeVar("T")


def printable(text: str, stream: TextIO | None = None) -> str:
    """The text with escapes for control characters and for what the stream cannot encode."""
    encoding = (stream or sys.stdout).encoding or "utf-8"
    escaped = re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str, stream: TextIO | None = None) -> None:
    """Prints a line at once, by default on standard output."""
    print(printable(text, stream), file=stream, flush=True)


def complain(text: str) -> None:
    """Prints a line on standard error, with any address in it shown without its secrets."""
    from dusknet.formats.addresses import with_public_names

    say(with_public_names(text), sys.stderr)


def with_progress(items: Iterable[T], total: int | None, description: str) -> Iterator[T]:
    """Yields the items, under a progress bar if there are several and standard error is a terminal."""
    if total == 1:
        yield from items
        return
    with progress_bar(description, total) as show:
        for done, item in enumerate(items, 1):
            yield item
            show(done, total)


@contextmanager
def progress_bar(description: str, total: int | None = None) -> Iterator[Callable[[int, int | None], object]]:
    """Yields a function that shows how many of how many are done, if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table. A column whose heading starts with > is aligned to the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headings = (Column(c.lstrip(">"), justify="right" if c[0] == ">" else "left", overflow="fold") for c in columns)
    table = Table(*headings, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 160).print(table)


def counted(count: int, noun: str) -> str:
    """A count with its noun, as "1 layer" or "1,000 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"
