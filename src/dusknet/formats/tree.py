"""Class hierarchies: a `name parent` line for each class, as YOLO9000 has."""

import re
from pathlib import Path

from dusknet.formats.files import read_lines


def read_tree(path: Path) -> tuple[int, ...]:
    """Each class's parent, or -1 for a root."""
    parents: list[int] = []
    for line in read_lines(path):
        if not line.text:
            continue
        match = re.fullmatch(r".*\s(-1|[0-9]{1,9})", line.text)
        if not match or int(match[1]) >= len(parents):
            raise line.error("expected a name, then -1 or the index of an earlier class")
        parents.append(int(match[1]))
    return tuple(parents)
