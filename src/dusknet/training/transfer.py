"""Starting from weights that were made for another cfg."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from dusknet.errors import DusknetError
from dusknet.formats.weights import Weights
from dusknet.inference.loading import beside
from dusknet.layers.architecture import Architecture
from dusknet.layers.convolutional import Convolutional
from dusknet.layers.parameters import Parameters, ParameterSpec, unpack
from dusknet.layers.yolo import Yolo

_OBJECTNESS_BIAS, _WEIGHT_SCALE = -4.0, 0.1
_BOX_FIELDS = 5
"""The values before the classes in a [yolo] row: x, y, width, height and objectness."""
_SURE_ODDS = 0.05
"""The odds against the class of a network that has only one."""


def source_of(weights: Weights) -> Architecture | None:
    """The network that the weights were trained in, if its cfg lies beside them."""
    with suppress(DusknetError):
        if cfg := beside(weights.path, ".cfg"):
            source = Architecture(cfg)
            return source if _size(source.specs_at(None)) == len(weights.values) else None
    return None


def fitting_arrays(architecture: Architecture, weights: Weights, source: Architecture | None = None) -> Parameters:
    """The arrays of the layers that fit, from the same network, a backbone, or one with other classes."""
    specs = architecture.specs_at(None)
    layouts = [specs, source.specs_at(None)] if source else [specs]
    with suppress(DusknetError):
        layouts.append(_with_classes_to_fill(architecture, specs, len(weights.values)))
    whole = next((layout for layout in layouts if _size(layout) == len(weights.values)), None)
    stored = unpack(whole or specs, weights, partial=True)
    misfits = {spec.layer for spec in specs if spec.name not in stored or stored[spec.name].shape != spec.shape}
    misfits -= {spec.layer for spec in specs if spec.optional and whole is None}
    arrays = {spec.name: stored[spec.name] for spec in specs if spec.layer not in misfits and spec.name in stored}
    if not arrays:
        raise DusknetError(f"{weights.path}: none of its layers fits {architecture.path}; train without it")
    return arrays


def initial_heads(architecture: Architecture, initial: Parameters) -> Parameters:
    """First weights for the layers that feed the heads, with which every box is its anchor and holds no object.

    Fine-tuning takes small steps, too small to unlearn a random head, whose first gradients also harm the backbone.
    """
    arrays: Parameters = {}
    for index, head in architecture.heads.items():
        weight, bias = f"layers.{index - 1}.weight", f"layers.{index - 1}.bias"
        if isinstance(architecture.layers[index - 1], Convolutional) and bias in initial and head.kind != "detection":
            rows = np.zeros_like(initial[bias]).reshape(head.per_cell, -1)
            rows[:, head.objectness_field] = _OBJECTNESS_BIAS
            arrays |= {weight: initial[weight] * _WEIGHT_SCALE, bias: rows.ravel()}
    return arrays


def inherited_heads(
    architecture: Architecture, initial: Parameters, source: Architecture, weights: Weights
) -> Parameters:
    """Weights for the layers that feed [yolo] heads, which find boxes as the source's do, but know no class yet.

    Each anchor takes the box and objectness filters of the source's most similar one. That saves most of a short run.
    """
    stored = unpack(source.specs_at(None), weights)
    arrays: Parameters = {}
    for index, head in architecture.heads.items():
        old, names = source.heads.get(index), {f"layers.{index - 1}.{kind}" for kind in ("weight", "bias")}
        if not (isinstance(head, Yolo) and isinstance(old, Yolo)) or head.new_coords or old.new_coords:
            continue
        if names - (initial.keys() & stored.keys()) or any(initial[n][0].shape != stored[n][0].shape for n in names):
            continue
        new_sizes, old_sizes = (h.anchor_sizes(h.anchors)[list(h.own_anchors)].clip(1) for h in (head, old))
        ratios = np.log(old_sizes / new_sizes[:, None])
        nearest = abs(ratios).sum(-1).argmin(1)
        for name in names:
            rows = initial[name].reshape(head.per_cell, _BOX_FIELDS + head.classes, -1).copy()
            old_rows = stored[name].reshape(old.per_cell, _BOX_FIELDS + old.classes, -1)
            rows[:, :_BOX_FIELDS] = old_rows[nearest, :_BOX_FIELDS]
            if name.endswith("bias"):  # boxes keep their size, and every class is equally likely
                rows[:, head.size_fields, 0] += ratios[np.arange(head.per_cell), nearest]
                rows[:, _BOX_FIELDS:] = -np.log(max(head.classes - 1, _SURE_ODDS))
            arrays[name] = rows.reshape(initial[name].shape)
    return arrays


def _with_classes_to_fill(architecture: Architecture, specs: list[ParameterSpec], values: int) -> list[ParameterSpec]:
    """The specs for the number of classes that gives a file of `values` values. Each class adds equally many."""

    def layout(classes: int) -> list[ParameterSpec]:
        widths = architecture.class_layers(classes)
        return [s._replace(shape=(widths[s.layer], *s.shape[1:])) if s.layer in widths else s for s in specs]

    none, one = _size(layout(0)), _size(layout(1))
    return layout(max(1, (values - none) // (one - none)))


def _size(specs: Sequence[ParameterSpec]) -> int:
    return sum(spec.size for spec in specs)
