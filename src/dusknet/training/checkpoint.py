"""The state file beside `_last.weights`, which has everything that resuming needs, the weights included.

A save writes the state file first and `_last.weights` last. The state file names both the new and the previous
`_last.weights` by their hashes, so a save that was cut short is recognised, and can be completed from the state.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch

from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.files import replacing
from dusknet.layers import parameters
from dusknet.nn import Network
from dusknet.training.optimiser import Optimiser
from dusknet.training.records import Progress, as_table, from_table

FORMAT = "dusknet training state"
VERSIONS = ("1", "2")
"""Version 2 adds the history, and `TrainingState`'s fields from `best_iteration` on."""


class TrainingState(NamedTuple):
    """How far a run has come. Its random numbers depend only on the seed and the iteration."""

    iteration: int
    seed: int
    best: float | None = None
    """The validation score of `_best.weights`."""
    average_loss: float | None = None
    loss_scaling: dict[str, float] | None = None
    best_iteration: int | None = None
    validation: str | None = None
    """The `Task.validation_digest` under which `best` was scored."""
    last_iteration: int | None = None
    """Where a recipe's run ends, if its budget has moved that from the cfg's `max_batches`."""
    gain_iteration: int = 0
    """The last iteration at which the score rose by enough to count."""
    is_cooling: bool = False
    """Whether the run is ending early, because its score has stopped rising."""


class Checkpoint(NamedTuple):
    """What a state file holds besides the tensors of the network and the optimiser."""

    state: TrainingState
    history: list[Progress] | None
    is_complete: bool
    """Whether the save went on to write all of its weights files."""


@contextmanager
def saving(
    last: Path, network: Network, optimiser: Optimiser, state: TrainingState, history: Sequence[Progress]
) -> Iterator[None]:
    """Writes the state file, lets the block write the iteration's other files, and then puts `last` in place."""
    arrays = network.arrays()
    tensors = {f"network/{name}": torch.from_numpy(array) for name, array in arrays.items()}
    tensors |= {f"optimiser/{name}": t.detach().cpu().contiguous() for name, t in optimiser.state().items()}
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise DusknetError(f"training diverged by iteration {state.iteration}; lower learning_rate")
    tensors["history/table"] = torch.from_numpy(as_table(history))
    with replacing(last) as draft:
        try:
            parameters.save(draft, network.specs, arrays, network.seen)
        except DusknetError as error:
            raise DusknetError(str(error).replace(draft.name, last.name)) from error
        metadata = {
            "format": FORMAT,
            "version": VERSIONS[-1],
            "standing": json.dumps(state._asdict()),
            "weights": json.dumps([_hash(draft), _hash(last)]),
        }
        with replacing(state_path(last), durable=True) as state_draft:
            state_draft.write_bytes(safetensors.torch.save(tensors, metadata))
        yield


def state_path(weights: Path) -> Path:
    """The state file that goes with a weights file."""
    return weights.with_suffix(".safetensors")


def is_resumable(last: Path) -> bool:
    """Whether `last` exists, or the run's first save was cut short between the state file and `last`."""
    if last.exists() or not state_path(last).exists():
        return last.exists()
    with _opened(state_path(last)) as (_, metadata):
        return None in json.loads(metadata["weights"])


def restore(weights: Path, network: Network, optimiser: Optimiser) -> Checkpoint | None:
    """Loads the state file beside `weights` into the network and the optimiser, if there is one that belongs to it."""
    path = state_path(weights)
    if not path.exists():
        return None
    with _opened(path) as (file, metadata):
        hashes, found, keys = json.loads(metadata["weights"]), _hash(weights), file.keys()
        if found not in hashes:
            warn(f"{path} belongs to other weights than {weights.name}, and is not used")
            return None
        parts: dict[str, dict[str, torch.Tensor]] = {"network": {}, "optimiser": {}, "history": {}}
        for key in keys:
            part, _, name = key.partition("/")
            parts[part][name] = file.get_tensor(key)
        network.load_state_dict(parts["network"])
        optimiser.restore(parts["optimiser"])
        history = from_table(np.asarray(parts["history"]["table"])) if parts["history"] else None
        return Checkpoint(TrainingState(**json.loads(metadata["standing"])), history, found == hashes[0])


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, str]]]:
    """A state file and its metadata. Whatever the block fails to understand is reported as damage."""
    try:
        with naming(path), safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT or metadata.get("version") not in VERSIONS:
                raise DusknetError(f"{path}: another version of dusknet wrote this; upgrade, or remove the file")
            yield file, metadata
    except (safetensors.SafetensorError, LookupError, ValueError, TypeError, RuntimeError) as error:
        problem = "it is damaged, or for another cfg"
        raise DusknetError(f"{path}: {problem}; remove it to go on from the weights alone") from error


def _hash(path: Path) -> str | None:
    if not path.exists():
        return None
    with naming(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
