"""Fits a cfg to a dataset: the edits that Darknet's users otherwise make by hand."""

import re
from pathlib import Path

from dusknet.data.anchors import find_anchors
from dusknet.data.datasets import DataFile
from dusknet.errors import DusknetError, suggestion
from dusknet.formats.cfg import Section
from dusknet.formats.files import read_lines
from dusknet.layers.architecture import Architecture, Size
from dusknet.layers.region import Region
from dusknet.layers.yolo import AnchoredHead

TEMPLATES = {path.stem: path for path in sorted(Path(__file__).with_name("templates").glob("*.cfg"))}


def template(name: Path) -> Path:
    if str(name) in TEMPLATES and not name.is_file():
        return TEMPLATES[str(name)]
    if not name.exists() and not name.suffix:
        remedy = suggestion(str(name), TEMPLATES) or f"; give a cfg or one of {', '.join(TEMPLATES)}"
        raise DusknetError(f"there is no template {name}{remedy}")
    return name


def adapt(architecture: Architecture, data: DataFile, size: Size | None = None, iterations: int | None = None) -> str:
    """The cfg's own text, comments included, with classes, filters, anchors and the schedule set."""
    editor, net = _Editor(architecture.path), architecture.net_section
    classes, size = len(data.names(None)), architecture.size(size)
    architecture.build(size)
    for feeder, width in architecture.class_layers(classes).items():
        key = "output" if hasattr(architecture.layers[feeder], "output") else "filters"
        editor.set(architecture.sections[feeder], key, width)
    for index in architecture.heads:
        editor.set(architecture.sections[index], "classes", classes)
        editor.drop(architecture.sections[index], "counters_per_class")
    if architecture.heads:
        _set_anchors(editor, architecture, data, classes, size)

    # Darknet's rule of thumb: 2000 iterations a class, no fewer than 6000 or than the pictures.
    iterations = iterations or max(6000, 2000 * min(classes, 250), len(data.pictures("train")))
    schedule = {
        "width": size[0],
        "height": size[1],
        "max_batches": iterations,
        "burn_in": min(1000, iterations // 10),
        "policy": "steps",
        "steps": f"{iterations * 8 // 10},{iterations * 9 // 10}",
        "scales": ".1,.1",
    }
    if architecture.setting(None, "batch") == 1:  # the cfg was left set for testing
        schedule |= {"batch": 64, "subdivisions": 8}
    for key in {"min_crop", "max_crop"} & net.options.keys():
        schedule[key] = round(architecture.setting(None, key) * size[0] / architecture.net.width)
    for key, value in schedule.items():
        editor.set(net, key, value)
    return editor.text()


def _set_anchors(editor: "_Editor", architecture: Architecture, data: DataFile, classes: int, size: Size) -> None:
    samples = data.boxed("train", classes)
    heads = {index: head for index, head in architecture.heads.items() if isinstance(head, AnchoredHead | Region)}
    found = {n: find_anchors(samples, n, size, architecture.net.letter_box) for n in {h.num for h in heads.values()}}
    for index, head in heads.items():
        editor.set(architecture.sections[index], "anchors", found[head.num].text(architecture.anchor_unit(index, size)))


class _Editor:
    def __init__(self, path: Path) -> None:
        self._lines = {line.number: [line.text] for line in read_lines(path)}

    def set(self, section: Section, key: str, value: object) -> None:
        if key in section.options:
            self._lines[section.options[key].number][0] = f"{key}={value}"
        else:
            self._lines[section.header.number].append(f"{key}={value}")

    def drop(self, section: Section, key: str) -> None:
        if key in section.options:
            self._lines[section.options[key].number].clear()

    def text(self) -> str:
        text = "\n".join(line for lines in self._lines.values() for line in lines)
        return re.sub("[\udc80-\udcff]", "?", text).rstrip() + "\n"
