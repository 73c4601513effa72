"""Sources that cannot be read, which do not stop a command that has many."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli.terminal import complain
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from dusknet.vision.sources import Video


class Problems:
    """Reports each source that cannot be read, and remembers it for the exit code."""

    def __init__(self) -> None:
        self.unread = 0
        self._empty_sources = 0

    def find(self, sources: Sequence[str]) -> "list[Path | Video]":
        """The pictures and videos that the command's arguments stand for."""
        from dusknet.vision.sources import find_sources

        found = []
        for source in sources:
            try:
                found += find_sources(source)
            except DusknetError as error:
                complain(f"error: {error}")
                self._empty_sources += 1
        return found

    def report(self, error: DusknetError) -> None:
        complain(f"error: {error}")
        self.unread += 1

    @property
    def exit_code(self) -> int:
        return 1 if self.unread or self._empty_sources else 0
