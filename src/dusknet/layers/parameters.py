"""A network's named arrays: how they start, and where they lie in a .weights file."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dusknet.errors import DusknetError
from dusknet.formats.weights import Weights, write_weights
from dusknet.graph.ops import Array, Shape

Parameters = dict[str, Array]


class ParameterSpec(NamedTuple):
    """One array of a network: its shape, its initial values, and how it is trained and stored."""

    name: str
    layer: int
    shape: Shape
    centre: float = 0
    spread: float = 0
    """Initial values are uniform in centre ± spread."""
    decay: bool = False
    """Whether weight decay applies."""
    learned: bool = True
    """False for batch norm's running statistics."""
    transposed: Literal["never", "always", "in old files"] = "never"
    """In which files the array is stored with its first axis last."""
    optional: bool = False
    """Whether a file may lack the array, as under dontload."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def initialise(specs: Sequence[ParameterSpec], seed: int | None = None) -> Parameters:
    """The values from which Darknet starts to train."""
    random = np.random.default_rng(seed)
    return {spec.name: _uniform(random, spec, spec.spread) for spec in specs}


def seeded(specs: Sequence[ParameterSpec], seed: int = 0) -> Parameters:
    """Stand-ins for trained values: no array is constant, and signals neither vanish nor explode with depth."""
    random = np.random.default_rng(seed)
    return {spec.name: _uniform(random, spec, 1.3 * spec.spread or 0.2) for spec in specs}


def _uniform(random: "np.random.Generator", spec: ParameterSpec, spread: float) -> Array:
    values = random.random(spec.shape, np.float32)
    values *= 2 * spread
    values += spec.centre - spread
    return values


def unpack(specs: Sequence[ParameterSpec], weights: Weights, *, partial: bool = False) -> Parameters:
    """The file's arrays, by name. With `partial` it may end after any layer, as a backbone does."""
    available, needed = len(weights.values), sum(spec.size for spec in specs)
    if available != needed:
        specs = _leading_layers(specs, available) if partial else []
        if not specs:
            raise _wrong_length(weights, needed)
    parameters, start = {}, 0
    for spec in specs:
        values = weights.values[start : start + spec.size]
        start += spec.size
        if not np.isfinite(values).all():
            raise DusknetError(
                f"{weights.path}: {spec.name} holds NaN or infinity; training diverged, so use earlier weights"
            )
        if spec.transposed == "always" or (spec.transposed == "in old files" and weights.transposed):
            values = values.reshape(-1, spec.shape[0]).T
        parameters[spec.name] = values.reshape(spec.shape)
    return parameters


def save(path: Path, specs: Sequence[ParameterSpec], parameters: Mapping[str, Array], seen: int) -> None:
    """Writes the arrays as a .weights file, unless one holds NaN or infinity."""

    def stored(spec: ParameterSpec) -> Array:
        array = parameters[spec.name]
        if not np.isfinite(array).all():
            raise DusknetError(f"{path}: not saved, because {spec.name} holds NaN or infinity")
        return array.reshape(spec.shape[0], -1).T if spec.transposed == "always" else array

    write_weights(path, map(stored, specs), seen)


def _leading_layers(specs: Sequence[ParameterSpec], count: int) -> list[ParameterSpec]:
    """The specs of the first layers if those hold exactly `count` values, and else an empty list."""
    stored = [spec for spec in specs if not spec.optional]
    for index, spec in enumerate(stored, 1):
        count -= spec.size
        if count == 0 and (index == len(stored) or stored[index].layer != spec.layer):
            return stored[:index]
    return []


def _wrong_length(weights: Weights, needed: int) -> DusknetError:
    found, expected = (weights.header_bytes + 4 * count for count in (len(weights.values), needed))
    cause = "too long: it is for another cfg"
    if found < expected:
        cause = "too short: it is cut off, only a backbone, or for another cfg"
    return DusknetError(
        f"{weights.path}: {found:,} bytes where the cfg needs {expected:,}. The file is {cause}; "
        "check classes and filters against the cfg that it was trained with"
    )
