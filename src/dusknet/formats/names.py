"""Class names, from a .names file, a data.yaml, or the .data file that points to one."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dusknet.errors import DusknetError, warn
from dusknet.formats.cfg import Options, read_data
from dusknet.formats.files import Line, read_lines, read_text
from dusknet.formats.relocation import find_named


def read_names(path: Path, classes: int | None, encoding: str = "utf-8") -> list[str]:
    """A name for each of a network's `classes`, or for None as many as the file has."""
    if path.suffix.lower() != ".data":
        listed = listed_names(path, encoding)
    elif line := names_line(options := read_data(path, encoding)):
        path = find_named(line)
        listed = listed_names(path, encoding, names_in_use(options, classes))
    else:
        raise DusknetError(f"{path}: no class names; add a line names = FILE")
    if names := fit_names(listed, classes):
        return names
    count = len(fit_names(listed, None))
    raise DusknetError(f"{path}: {count} names for a network of {classes} classes; give one name for each class")


def names_line(options: Options) -> Line | None:
    """The line of a .data file that says where the names to display are."""
    return options.get("names") or options.get("labels")


def names_in_use(options: Options, classes: int | None) -> int | None:
    """How many names count, or None for all. Darknet's ImageNet lists go on past the classifier's `classes`."""
    is_confirmed = "labels" in options and "classes" in options and options["classes"].text == str(classes)
    return classes if is_confirmed else None


def folded(name: str) -> str:
    """A name for comparing: without case, and with its accents in one form, which macOS changes in file names."""
    return unicodedata.normalize("NFC", name.casefold())


def fit_names(listed: Sequence[str], classes: int | None) -> list[str]:
    """Exactly `classes` names, or none. Blanks are passed over, unless the count needs them as unnamed classes."""
    names = [name for name in listed if name]
    if classes in (None, len(names)):
        return names
    return [name or str(index) for index, name in enumerate(listed)] if len(listed) == classes else []


def listed_names(path: Path, encoding: str = "utf-8", most: int | None = None) -> list[str]:
    """A file's names in order, with the blanks between them. There is at least one."""
    if path.suffix.lower() in (".cfg", ".data", ".xml", ".pbtxt"):
        raise DusknetError(f"{path}: this is not a list of class names; give a file with one name a line")
    lines = read_lines(path, encoding)
    for line in lines:
        if re.search("[\udc80-\udcff]", line.text):
            raise line.error(f"this line is not {encoding}; give the file's encoding with --encoding")
    is_yaml = path.suffix.lower() in (".yaml", ".yml", ".json")
    listed = _yaml_names(path, encoding) if is_yaml else [line.text for line in lines]
    while listed and not listed[-1]:
        listed.pop()
    if not listed:
        raise DusknetError(f"{path}: the file has no names; give one for each class")
    if most and len(names := fit_names(listed, None)) > most:
        warn(f"{path}: the network has {most} classes, so only the first {most} of these {len(names)} names are used")
        return names[:most]
    return listed


def read_yaml(path: Path, encoding: str = "utf-8") -> Any:
    """A YAML document as lists, mappings and text. It makes no objects, so a class `no` or `007` keeps its name."""
    import yaml

    try:
        return yaml.load(read_text(path, encoding), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or "it cannot be parsed"
        raise DusknetError(f"{path}{f':{mark.line + 1}' if mark else ''}: this is not YAML: {problem}") from error


def _yaml_names(path: Path, encoding: str) -> list[str]:
    """The `names` of a data.yaml, or a whole document that is such a list or mapping."""
    document = read_yaml(path, encoding)
    names = document.get("names", document) if isinstance(document, dict) else document
    if isinstance(names, dict):
        names = [names.get(str(class_id)) for class_id in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise DusknetError(f"{path}: names must be a list, as in names: [cat, dog], or map 0, 1, 2... to a name each")
    return [name.strip() or str(class_id) for class_id, name in enumerate(names)]
