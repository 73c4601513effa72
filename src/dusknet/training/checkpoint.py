"""A run's files. Each is replaced whole or not at all, so a run that is killed can always go on.

The state file has everything that resuming needs, the weights included, and is written before
`_last.weights`. It knows that file and the one before it by their hashes.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch

from dusknet.errors import DusknetError, naming, warn
from dusknet.formats.files import replacing
from dusknet.layers import parameters
from dusknet.nn import Network
from dusknet.training.optimiser import Optimiser

FORMAT = "dusknet training state"
VERSION = 1


class TrainingState(NamedTuple):
    """How far a run has come. The seed is all of its random state."""

    iteration: int
    seed: int
    best: float | None = None
    average_loss: float | None = None
    loss_scaling: dict[str, float] | None = None


class RunFolder:
    def __init__(self, folder: Path, stem: str) -> None:
        self.path, self.stem = folder, stem
        self.metrics, self.last = folder / f"{self.stem}_metrics.csv", self.weights("last")
        self.chart, self.batch = folder / "chart.png", folder / f"{self.stem}_batch.jpg"

    def weights(self, suffix: str | int) -> Path:
        return self.path / f"{self.stem}_{suffix}.weights"

    def earlier_weights(self) -> list[Path]:
        """Also makes the folder and tries it, so that a run does not fail at its first save."""
        probe = self.path / f".{self.stem}.probe"
        with replacing(probe) as draft:
            draft.touch()
        probe.unlink()
        return self._own("", "weights")

    def remove_drafts(self) -> None:
        """Those of a run that was killed while it saved."""
        for path in self._own(r"(\.[0-9a-f]{12}\.)+", "(weights|safetensors)"):
            path.unlink(missing_ok=True)

    def _own(self, prefix: str, suffix: str) -> list[Path]:
        pattern = re.compile(rf"{prefix}{re.escape(self.stem)}_(last|best|final|ema|[0-9]+)\.{suffix}")
        return sorted(path for path in self.path.iterdir() if pattern.fullmatch(path.name))

    def save(self, network: Network, optimiser: Optimiser, standing: TrainingState) -> None:
        arrays = network.arrays()
        tensors = {f"network/{name}": torch.from_numpy(array) for name, array in arrays.items()}
        tensors |= {f"optimiser/{name}": t.detach().cpu().contiguous() for name, t in optimiser.state().items()}
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise DusknetError(f"training diverged by iteration {standing.iteration}; lower learning_rate")
        with replacing(self.last) as draft:
            parameters.save(draft, network.specs, arrays, network.seen)
            hashes = [_hash(path) for path in (draft, self.last) if path.exists()]
            metadata = {
                "format": FORMAT,
                "version": str(VERSION),
                "standing": json.dumps(standing._asdict()),
                "weights": json.dumps(hashes),
            }
            with replacing(state_path(self.last), durable=True) as state:
                state.write_bytes(safetensors.torch.save(tensors, metadata))
        if optimiser.averages:
            averages = {name: tensor.cpu().numpy() for name, tensor in optimiser.averages.items()}
            parameters.save(self.weights("ema"), network.specs, arrays | averages, network.seen)


def state_path(weights: Path) -> Path:
    return weights.with_suffix(".safetensors")


def restore(weights: Path, network: Network, optimiser: Optimiser) -> TrainingState | None:
    """Loads the state beside `weights`, if it has one."""
    path = state_path(weights)
    if not path.exists():
        return None
    try:
        with naming(path), safetensors.safe_open(path, "pt") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if (metadata.get("format"), metadata.get("version")) != (FORMAT, str(VERSION)):
                raise DusknetError(f"{path}: another version of dusknet wrote this; upgrade, or remove the file")
            if _hash(weights) not in json.loads(metadata["weights"]):
                warn(f"{path} belongs to other weights than {weights.name}, and is not used")
                return None
            parts: dict[str, dict[str, torch.Tensor]] = {"network": {}, "optimiser": {}}
            for key in names:
                part, _, name = key.partition("/")
                parts[part][name] = file.get_tensor(key)
        network.load_state_dict(parts["network"])
        optimiser.restore(parts["optimiser"])
        return TrainingState(**json.loads(metadata["standing"]))
    except (safetensors.SafetensorError, LookupError, ValueError, TypeError, RuntimeError) as error:
        raise DusknetError(f"{path}: it is damaged; remove it to go on from the weights alone") from error


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
