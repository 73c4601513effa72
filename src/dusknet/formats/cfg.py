"""The syntax of .cfg and .data files. What the keys mean is the layers' business."""

import re
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError
from dusknet.formats.files import Line, read_lines

Options = dict[str, Line]
"""Lower-case keys, each with its value and the place where it stands."""


class Section(NamedTuple):
    kind: str
    header: Line
    options: Options


def read_cfg(path: Path) -> list[Section]:
    sections: list[Section] = []
    for line in _statements(path, "utf-8", comment=r"[#;].*"):
        if header := re.fullmatch(r"\[(.*)\]", line.text):
            sections.append(Section(_word(header[1]), line, {}))
        elif sections:
            _add_option(sections[-1].options, line)
        else:
            raise line.error(f"a cfg starts with [net], not with {line.text[:40]!r}")
    if not sections:
        raise DusknetError(f"{path}: the file is empty; a cfg starts with [net]")
    return sections


def read_data(path: Path, encoding: str = "utf-8") -> Options:
    options: Options = {}
    # Most values are paths, which may hold a # of their own.
    for line in _statements(path, encoding, comment=r"^[#;].*|\s[#;](\s.*|[^/\\.]*)$"):
        if not re.fullmatch(r"[^=]+=[\s\"']*", line.text):  # an empty value is no value
            _add_option(options, line)
    return options


def _statements(path: Path, encoding: str, comment: str) -> list[Line]:
    strip_comment = re.compile(comment).sub
    lines = (Line(path, n, strip_comment("", text).strip()) for _, n, text in read_lines(path, encoding))
    return [line for line in lines if line.text]


def _add_option(options: Options, line: Line) -> None:
    key, equals, value = line.text.partition("=")
    if not (equals and key):
        raise line.error(f"expected key=value, found {line.text[:40]!r}; start a comment with #")
    # As in Darknet, the first of two equal keys wins.
    options.setdefault(_word(key), Line(line.path, line.number, value.strip()))


def _word(text: str) -> str:
    return "".join(text.split()).lower()
