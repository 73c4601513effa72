"""Chooses a network and a way to train it from a dataset alone. All of it goes into a plain cfg."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dusknet import zoo
from dusknet.data.adapt import TEMPLATES, fit_network
from dusknet.data.datasets import DetectorSample
from dusknet.data.survey import Survey
from dusknet.errors import DusknetError, warn
from dusknet.formats.cfg_editor import CfgEditor
from dusknet.inference.loading import find_files
from dusknet.layers.architecture import Architecture, Size
from dusknet.layers.yolo import Yolo
from dusknet.vision.pictures import picture_size

_STRIDE, _MEASURED_PICTURES = 32, 200
_SMALL_BOX_PERCENTILE, _SMALL_BOX_PIXELS = 5, 22
_DETECTOR_SIDES, _CLASSIFIER_SIDES = (288, 640), (96, 192)
"""The least and the most for the side of a square with the input's area."""
_MOST_ASPECT = 3
_SMALL_SET, _EPOCHS_FOR_A_CLASS, _SMALL_SET_EPOCHS = 500, 15, (60, 90)
_LEAST_EPOCHS, _LEAST_ITERATIONS = 10, 300
_SCRATCH_FACTOR = 4
"""How many times as many epochs a network without a pretrained start gets."""
_FROZEN_STRIDE = 4

_NET = {
    "subdivisions": 1,
    "adam": 1,
    "B1": 0.9,
    "B2": 0.99,
    "decay": 0,
    "policy": "poly",
    "power": 1,
    "saturation": 1.3,
    "exposure": 1.3,
    "hue": 0.02,
}
_CROPS = {"aspect": 1.1, "angle": 7}
_HEAD = {"jitter": 0.2, "resize": 1.3, "random": 0}
_YOLO = {
    # A box teaches every anchor that resembles it, and not only the best.
    "iou_thresh": 0.3,
    # Against the classes, which are what a pretrained network knows least, boxes and objectness weigh little.
    "obj_normalizer": 0.25,
    "iou_normalizer": 0.125,
    "iou_loss": "ciou",
    "max_delta": 1.25,
    "ignore_thresh": 0.7,
}
_CLASSIFIER_HEAD = "[avgpool]\n\n[convolutional]\nfilters=1\nsize=1\nactivation=linear\n\n[softmax]\n"


class Recipe(NamedTuple):
    """A cfg for a dataset, and the weights that it starts from."""

    architecture: Architecture
    weights: Path | None
    reasons: list[str]
    """A line for each choice, with its reason."""


class _Start(NamedTuple):
    """The network that a recipe is built on."""

    template: Architecture
    weights: Path | None
    reason: str
    name: str | None = None


def choose_recipe(
    survey: Survey,
    cfg: Path,
    *,
    model: str | Path | None = None,
    weights: Path | None = None,
    size: Size | None = None,
    epochs: int | None = None,
    iterations: int | None = None,
) -> Recipe:
    """The recipe for a dataset's training split, to be saved as `cfg`. The keywords each take one choice away."""
    pictures, boxes = [sample.path for sample in survey.samples["train"]], survey.detector_samples.get("train", [])
    start = _choose_start(model, weights, is_detector=bool(boxes))
    template, editor = start.template, CfgEditor(start.template.text)
    size_reason = "as given" if size else "the only one that this network takes"
    if not (size or any(layer.sized_weights for layer in template.layers)):
        size, size_reason = _choose_size(pictures, boxes)
    template.specs_at(size := template.size(size))
    fit_network(editor, template, len(survey.names), boxes, size)

    batch = 8 if len(pictures) <= 2000 else 16 if len(pictures) <= 10_000 else 32
    if epochs and not iterations:
        iterations = math.ceil(epochs * len(pictures) / batch)
    elif not iterations:
        epochs = _choose_epochs(len(pictures), len(survey.names), size)
        iterations = max(_LEAST_ITERATIONS, round(epochs * len(pictures) // batch, -1))
        iterations *= 1 if start.weights else _SCRATCH_FACTOR
    rate = float(f"{(0.001 if start.weights else 0.003) * math.sqrt(batch / 8):.2g}")
    # A mirror turns a b into a d, or a left hand into a right one, but it cannot change the only class.
    flip = len(survey.names) == 1

    net: dict[str, object] = {"width": size[0], "height": size[1], "channels": template.net.channels}
    net |= {"letter_box": int(template.net.letter_box) or None, "pretrained": start.name}
    net |= {"batch": batch, "max_batches": iterations, "burn_in": min(30, iterations // 10)}
    net |= {"learning_rate": rate, **_NET, "flip": int(flip)}
    net |= {} if boxes else _CROPS | {"max_crop": size[0] * 5 // 4}
    _set_layers(editor, template)
    frozen = _last_frozen_layer(template, size) if start.weights else None
    if frozen is not None:
        editor.set(template.sections[frozen], "stopbackward", 1)

    mirror = "mirrored, as there is one class" if flip else "not mirrored, which could change a class"
    reasons = {
        "Start": start.reason + ("" if frozen is None else f"; layers 0 to {frozen} see edges and stay frozen"),
        "Input": f"{size[0]}x{size[1]}, {size_reason}",
        "Anchors": f"fitted to the {sum(len(sample.labels) for sample in boxes):,} boxes" if boxes else "",
        "Updates": f"Adam in batches of {batch} for {len(pictures):,} pictures, its rate falling from {rate:g} to 0",
        "Pictures": f"shifted, scaled and recoloured a little; {mirror}",
    }
    lines = [f"{choice}: {reason}" for choice, reason in reasons.items() if reason]
    editor.keep(template.sections[0])
    settings = "".join(f"{key}={value}\n" for key, value in net.items() if value is not None)
    return Recipe(Architecture(cfg, f"[net]\n{settings}\n{editor.text()}"), start.weights, lines)


def _choose_start(model: str | Path | None, weights: Path | None, *, is_detector: bool) -> _Start:
    """The given model; or else the default one, or a small network from scratch if that cannot be fetched."""
    try:
        files = zoo.Files(TEMPLATES[str(model)], weights) if model in TEMPLATES else find_files(model, weights)
    except DusknetError as error:
        if model or weights:
            raise
        cost = f"takes {_SCRATCH_FACTOR} times the epochs, and on a small dataset scores far lower"
        warn(f"{str(error).partition(', or give')[0]}. Until then training starts from scratch, which {cost}")
        return _choose_start("compact" if is_detector else "classifier", None, is_detector=is_detector)
    template, name = Architecture(files.cfg), None if weights else str(model or zoo.DEFAULT)
    if not template.net.width or (is_detector and not template.heads):
        kind = "a detector" if is_detector else "a network that takes pictures"
        raise DusknetError(f"{files.cfg}: this data needs {kind} to start from, such as --model {zoo.DEFAULT}")
    reason = "as given" if model or weights else "which has learned everyday objects and is quick"
    reason = f"{weights or name}, {reason if files.weights else 'from random weights'}"
    if template.heads and not is_detector:
        template, reason = _as_classifier(template), f"the backbone of {reason}"
    return _Start(template, files.weights, reason, name if name in zoo.NAMES else None)


def _as_classifier(detector: Architecture) -> Architecture:
    """The detector up to the layer that feeds its first head, with a classifier's head in that layer's place."""
    editor = CfgEditor(detector.text)
    editor.keep(detector.net_section, detector.sections[min(detector.class_layers(1))])
    return Architecture(detector.path, f"{editor.text()}\n{_CLASSIFIER_HEAD}")


def _choose_size(pictures: Sequence[Path], boxes: Sequence[DetectorSample]) -> tuple[Size, str]:
    """An input of the typical picture's shape, just large enough for the small boxes; and the reason."""
    sizes = np.array([picture_size(path) for path in pictures[:: -(-len(pictures) // _MEASURED_PICTURES)]])
    own_side = np.median(np.sqrt(sizes.prod(1)))
    if not boxes:
        side = _STRIDE * round(np.clip(own_side, *_CLASSIFIER_SIDES) / _STRIDE)
        return (side, side), f"for pictures of about {own_side:.0f} pixels a side"
    sides = np.sqrt(np.concatenate([sample.labels[:, 3:] for sample in boxes]).prod(1))
    small = np.percentile(sides[sides > 0] if sides.any() else 1, _SMALL_BOX_PERCENTILE)
    side = np.clip(min(_SMALL_BOX_PIXELS / small, own_side), *_DETECTOR_SIDES)
    stretch = np.sqrt(np.median(sizes[:, 0] / sizes[:, 1]).clip(1 / _MOST_ASPECT, _MOST_ASPECT))
    width, height = (_STRIDE * round(length / _STRIDE) for length in (side * stretch, side / stretch))
    pixels = small * math.sqrt(width * height)
    spans = f"{100 - _SMALL_BOX_PERCENTILE}% of the boxes span {pixels:.0f} pixels or more"
    return (width, height), f"the shape of most pictures; in it, {spans}"


def _choose_epochs(pictures: int, classes: int, size: Size) -> int:
    """More for more classes. Fewer for a large set, which repeats itself, and for a large input, which costs more."""
    epochs = np.clip(_EPOCHS_FOR_A_CLASS * classes, *_SMALL_SET_EPOCHS) * min(1, math.sqrt(_SMALL_SET / pictures))
    return max(_LEAST_EPOCHS, round(float(epochs) * min(1, _DETECTOR_SIDES[0] / math.sqrt(math.prod(size)))))


def _set_layers(editor: CfgEditor, template: Architecture) -> None:
    """Thaws the template's layers, and replaces its heads' training keys."""
    for section in template.sections:
        editor.remove(section, "stopbackward")
    for index, head in template.heads.items():
        editor.remove(template.sections[index], "max")
        for key, value in (_HEAD | _YOLO if isinstance(head, Yolo) else _HEAD).items():
            editor.set(template.sections[index], key, value)


def _last_frozen_layer(template: Architecture, size: Size) -> int | None:
    """The layer that first goes below a quarter of the input's width. Those up to it cost most and change least."""
    outputs = template.build(size).outputs
    coarse = next((index for index, y in enumerate(outputs) if y.shape[-1] * _FROZEN_STRIDE < size[0]), None)
    return coarse if coarse is not None and coarse < min(template.class_layers(1)) else None
