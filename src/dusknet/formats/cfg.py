"""The syntax of .cfg and .data files. The layers give the keys their meaning."""

import re
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError, warn
from dusknet.formats.files import Line, read_lines, split_lines

Options = dict[str, Line]
"""Lower-case keys, each with its value and the place where it stands."""

_HEADER = re.compile(r"\[(.*?)\]\s*(.*)")


class Section(NamedTuple):
    """A `[kind]` line of a cfg, and the options under it."""

    kind: str
    header: Line
    options: Options


def read_cfg(path: Path, text: str | None = None) -> list[Section]:
    """The sections of the cfg at `path`, or of `text`. As in Darknet, a line that means nothing only gets a warning."""
    lines = _statements(read_lines(path) if text is None else split_lines(path, text), comment=r"[#;].*")
    if not lines:
        raise DusknetError(f"{path}: the file is empty; a cfg starts with [net]")
    first = next((line for line in lines if line.text[0] == "[" or "=" in line.text), lines[0])
    if not _HEADER.match(first.text):
        raise first.error(f"a cfg starts with [net], not with {first.text[:40]!r}")
    sections: list[Section] = []
    for line in lines:
        if header := _HEADER.match(line.text):
            sections.append(Section(_word(header[1]), line, {}))
            if header[2]:
                warn(f"{line.place}: {header[2][:40]!r} after the section's name is ignored; start a comment with #")
        elif line.text[0] == "[":
            raise line.error(f"{line.text[:40]!r} lacks its closing ]")
        else:
            _add_option(sections[-1].options if sections else {}, line)
    return sections


def read_data(path: Path, encoding: str = "utf-8") -> Options:
    """A .data file's options. A key with an empty value is left out."""
    options: Options = {}
    # Most values are paths, which may hold a # of their own.
    lines = _statements(read_lines(path, encoding), comment=r"^[#;].*|\s[#;](\s.*|[^/\\.]*)$")
    if lines and not any("=" in line.text for line in lines):
        raise lines[0].error(f"expected key=value, found {lines[0].text[:40]!r}; is this a .data file?")
    for line in lines:
        if not re.fullmatch(r"[^=]+=[\s\"']*", line.text):
            _add_option(options, line)
    return options


def _statements(lines: list[Line], comment: str) -> list[Line]:
    """The lines that still hold something once the pattern `comment` is taken out."""
    strip_comment = re.compile(comment).sub
    stripped = (Line(path, number, strip_comment("", text).strip()) for path, number, text in lines)
    return [line for line in stripped if line.text]


def _add_option(options: Options, line: Line) -> None:
    """Adds a key=value line. As in Darknet, the first of two equal keys wins."""
    key, _, value = map(str.strip, line.text.partition("="))
    if not (key and value):
        warn(f"{line.place}: {line.text[:40]!r} is ignored; write key=value, or start a comment with #")
    elif (first := options.setdefault(_word(key), line._replace(text=value))).text != value:
        warn(f"{line.place}: {key} is ignored, because line {first.number} has set it to {first.text[:40]}")


def _word(text: str) -> str:
    """A key or a section's name as it is compared: in lower case, without spaces."""
    return "".join(text.split()).lower()
