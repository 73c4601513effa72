from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli.terminal import complain
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from dusknet.vision.sources import Video


class Problems:
    """In a batch, what cannot be read is named, the rest goes on, and the exit code tells."""

    def __init__(self) -> None:
        self.unread = 0
        self._empty_sources = 0

    def find(self, sources: Sequence[str]) -> "list[Path | Video]":
        from dusknet.vision.sources import find_sources

        pictures = []
        for source in sources:
            try:
                pictures += find_sources(source)
            except DusknetError as error:
                complain(f"error: {error}")
                self._empty_sources += 1
        return pictures

    def report(self, error: DusknetError) -> None:
        complain(f"error: {error}")
        self.unread += 1

    @property
    def exit_code(self) -> int:
        return 1 if self.unread or self._empty_sources else 0
