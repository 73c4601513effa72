"""The live view in a browser, for `detect --show` and `detector demo`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from dusknet.cli.terminal import complain

if TYPE_CHECKING:
    from dusknet.vision.live import LiveServer


@contextmanager
def viewer(address: str = "0") -> Iterator["LiveServer"]:
    """Serves the live view. At a terminal it opens a browser, and keeps the last frame up until Enter is pressed."""
    import webbrowser

    from dusknet.vision.live import LiveServer

    attended = sys.stdin.isatty() and sys.stderr.isatty()
    with LiveServer(address, "page") as server:
        complain(f"Live view: {server.url}")
        # A text browser would take over the terminal.
        with suppress(webbrowser.Error):
            if attended and type(webbrowser.get()) not in (webbrowser.GenericBrowser, webbrowser.Elinks):
                webbrowser.open(server.url)
        yield server
        if attended:
            complain("Press Enter to close the live view.")
            sys.stdin.readline()
