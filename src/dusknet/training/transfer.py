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

_OBJECTNESS_BIAS, _WEIGHT_SCALE = -4.0, 0.1


def fitting_arrays(architecture: Architecture, weights: Weights) -> Parameters:
    """The arrays of the layers that fit, from the same network, a backbone, or one with other classes."""
    specs = architecture.specs_at(None)
    layouts = [specs]
    if cfg := beside(weights.path, ".cfg"):
        with suppress(DusknetError):
            layouts.append(Architecture(cfg).specs_at(None))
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


def _with_classes_to_fill(architecture: Architecture, specs: list[ParameterSpec], values: int) -> list[ParameterSpec]:
    """The specs for the number of classes that gives a file of `values` values. Each class adds equally many."""

    def layout(classes: int) -> list[ParameterSpec]:
        widths = architecture.class_layers(classes)
        return [s._replace(shape=(widths[s.layer], *s.shape[1:])) if s.layer in widths else s for s in specs]

    none, one = _size(layout(0)), _size(layout(1))
    return layout(max(1, (values - none) // (one - none)))


def _size(specs: Sequence[ParameterSpec]) -> int:
    return sum(spec.size for spec in specs)
