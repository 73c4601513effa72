"""Fits a cfg to a dataset: the edits that Darknet's users otherwise make by hand."""

import functools
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path

from dusknet.data.anchors import find_anchors
from dusknet.data.datasets import Dataset, DetectorSample
from dusknet.errors import DusknetError, suggestion
from dusknet.formats.cfg_editor import CfgEditor
from dusknet.layers.architecture import Architecture, Size
from dusknet.layers.region import Region
from dusknet.layers.yolo import AnchoredHead

TEMPLATES = {path.stem: path for path in sorted(Path(__file__).with_name("templates").glob("*.cfg"))}


def template(name: Path) -> Path:
    """The cfg that `name` stands for: a file, or else a built-in template."""
    if name.suffix or os.path.isfile(name):  # noqa: PTH113 (Path.is_file raises on overlong names)
        return name
    if str(name) not in TEMPLATES:
        remedy = suggestion(str(name), TEMPLATES) or f"; give a cfg or one of {', '.join(TEMPLATES)}"
        raise DusknetError(f"there is no template {name}{remedy}")
    return TEMPLATES[str(name)]


def adapt(architecture: Architecture, data: Dataset, size: Size | None = None, iterations: int | None = None) -> str:
    """The cfg's own text, comments included, with classes, filters, anchors and the schedule set."""
    if not architecture.net.width:
        raise DusknetError(f"{architecture.path}: this network takes no pictures; give a detector or a classifier")
    editor = CfgEditor(architecture.text)
    classes, size = len(data.names(None)), architecture.size(size)
    architecture.build(size)
    samples = data.detector_samples("train", classes) if architecture.heads else []
    fit_network(editor, architecture, classes, samples, size)

    # Darknet's rule of thumb: 2000 iterations a class, and no fewer than 6000 or than there are pictures.
    iterations = iterations or max(6000, 2000 * min(classes, 250), len(samples or data.pictures("train")))
    _set_schedule(editor, architecture, size, iterations)
    return editor.text()


def fit_network(
    editor: CfgEditor, architecture: Architecture, classes: int, samples: Sequence[DetectorSample], size: Size
) -> None:
    """Edits what depends on the dataset, but not on how it is trained: classes, filters, anchors and masks."""
    _set_classes(editor, architecture, classes)
    _set_anchors(editor, architecture, samples, size)


def _set_classes(editor: CfgEditor, architecture: Architecture, classes: int) -> None:
    """Sets the heads' classes, and the width of each layer that depends on them."""
    for index, width in architecture.class_layers(classes).items():
        key = "output" if hasattr(architecture.layers[index], "output") else "filters"
        editor.set(architecture.sections[index], key, width)
    for index in architecture.heads:
        editor.set(architecture.sections[index], "classes", classes)
    # These keys describe the template's dataset. A tree of classes may still hold if their number does.
    stale = ["counters_per_class"] + ["tree", "map"] * (classes != architecture.classes)
    for section, key in itertools.product(architecture.sections, stale):
        editor.remove(section, key)


def _set_schedule(editor: CfgEditor, architecture: Architecture, size: Size, iterations: int) -> None:
    """Sets [net]'s input size, and its learning-rate schedule for that many iterations."""
    net = architecture.net_section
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


def _set_anchors(editor: CfgEditor, architecture: Architecture, samples: Sequence[DetectorSample], size: Size) -> None:
    """Refits the anchors. Each goes to exactly one [yolo] head, the smallest to the finest grid.

    The template's masks cannot stay: some, like yolov4-tiny's, leave an anchor and all its boxes to no head.
    """
    fit = functools.cache(lambda count: find_anchors(samples, count, size, architecture.net.letter_box))
    outputs, masked = architecture.build(size).outputs, {}
    for index, head in architecture.heads.items():
        if isinstance(head, Region):
            cell = architecture.anchor_unit(index, size)
            editor.set(architecture.sections[index], "anchors", fit(head.num).text(cell))
        elif isinstance(head, AnchoredHead):
            masked[index] = head
    count, first = sum(head.per_cell for head in masked.values()), 0
    for index in sorted(masked, key=lambda i: (-math.prod(outputs[i].shape[2:]), masked[i].own_anchors)):
        mask = range(first, first + masked[index].per_cell)
        first = mask.stop
        for key, value in {"mask": ",".join(map(str, mask)), "anchors": fit(count).text(), "num": count}.items():
            editor.set(architecture.sections[index], key, value)
