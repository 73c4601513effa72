"""Changes options in a cfg's text, and keeps its other lines and comments."""

import re
from pathlib import Path

from dusknet.formats.cfg import Section
from dusknet.formats.files import split_lines


class CfgEditor:
    """Edits the sections that `read_cfg` gives for the same text."""

    def __init__(self, text: str) -> None:
        self._lines = {line.number: [line.text] for line in split_lines(Path(), text)}
        """Under each line's number: that line, and the options added after it."""

    def set(self, section: Section, key: str, value: object) -> None:
        """Rewrites the key's line, or adds one under the section's header."""
        if key in section.options:
            self._lines[section.options[key].number] = [f"{key}={value}"]
        else:
            self._lines[section.header.number].append(f"{key}={value}")

    def remove(self, section: Section, key: str) -> None:
        if key in section.options:
            self._lines[section.options[key].number] = []

    def keep(self, first: Section, stop: Section | None = None) -> None:
        """Removes all that comes before the section `first`, and all from the section `stop` on."""
        numbers = range(first.header.number, stop.header.number if stop else max(self._lines) + 1)
        self._lines = {number: lines for number, lines in self._lines.items() if number in numbers}

    def text(self) -> str:
        """The edited cfg. Bytes that were not UTF-8, as in old comments, become question marks."""
        text = "\n".join(line for lines in self._lines.values() for line in lines)
        return re.sub("[\udc80-\udcff]", "?", text).rstrip() + "\n"
