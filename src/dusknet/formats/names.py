"""Class names, from a .names file or the .data file that points to one."""

import re
from pathlib import Path

from dusknet.errors import DusknetError
from dusknet.formats.cfg import Options, read_data
from dusknet.formats.files import locate, read_lines


def read_names(path: Path, classes: int | None, encoding: str = "utf-8") -> list[str]:
    """As many as `classes`, if given. Blank lines are passed over, unless they stand in for unnamed classes."""
    if path.suffix.lower() == ".data":
        path = names_file(path, read_data(path, encoding))
    lines = read_lines(path, encoding)
    for line in lines:
        if re.search("[\udc80-\udcff]", line.text):
            raise line.error(f"this name is not {encoding}; give the file's encoding with --encoding")
    names = [line.text for line in lines if line.text]
    if names and classes in (None, len(names)):
        return names
    while lines and not lines[-1].text:
        lines.pop()
    if len(lines) == classes:
        return [line.text or str(index) for index, line in enumerate(lines)]
    raise DusknetError(
        f"{path}: {len(names)} names for a network of {classes} classes; give one name a line for each class"
    )


def names_file(data: Path, options: Options) -> Path:
    named = options.get("names") or options.get("labels")
    if named is None:
        raise DusknetError(f"{data}: no class names; add a line names = FILE")
    return locate(named)
