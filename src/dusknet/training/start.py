"""Where a run starts: afresh, from other weights, or where it had stopped."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError
from dusknet.formats.weights import Weights, read_weights
from dusknet.layers.parameters import Parameters, unpack
from dusknet.nn import Network
from dusknet.training.checkpoint import RunFolder, TrainingState, restore
from dusknet.training.optimiser import Optimiser
from dusknet.training.options import Options
from dusknet.training.tasks.base import Task
from dusknet.training.transfer import fitting_arrays, quiet_heads


class EarlierRunError(DusknetError):
    def __init__(self, path: Path) -> None:
        remedy = "go on with --resume, choose another folder with --backup, or give --overwrite"
        super().__init__(f"{path} is from an earlier run; {remedy}")
        self.path = path


class Start(NamedTuple):
    """Fills the network and the optimiser, and adds to the notes."""

    network: Network
    optimiser: Optimiser
    task: Task
    folder: RunFolder
    options: Options
    notes: list[str]
    score: Callable[[Parameters], float | None]

    def state(self, seed: int, iterations: int) -> TrainingState:
        options, last, earlier = self.options, self.folder.last, self.folder.earlier_weights()
        path = last if options.resume and last.exists() else options.weights
        stored, state = read_weights(path) if path else None, TrainingState(0, seed)
        resumes = stored is not None and self._resumes(stored)
        own = resumes and path is not None and path.resolve() == last.resolve()
        if stored and resumes:
            self.network.assign(unpack(self.network.specs, stored))
            restored = restore(stored.path, self.network, self.optimiser)
            state = restored or self._without_state(stored.seen, seed)
            self.network.seen = state.iteration * self.task.rows
            if own and restored and self.network.seen > stored.seen:  # it ended between the state and the weights
                self.network.save(last)
            self.notes.append(f"Resuming after iteration {state.iteration} from {path}")
        elif stored:
            self._take_layers(stored)
        if earlier and not own and not options.overwrite and state.iteration < iterations:
            raise EarlierRunError(earlier[0])
        self.folder.remove_drafts()
        return state

    def _resumes(self, stored: Weights) -> bool:
        whole = len(stored.values) == sum(spec.size for spec in self.network.specs)
        by_header = self.options.by_header and whole and stored.seen > 0
        return (by_header or stored.path.name == self.folder.last.name) and not self.options.clear

    def _take_layers(self, stored: Weights) -> None:
        arrays = fitting_arrays(self.network.architecture, stored)
        fresh = sorted({spec.layer for spec in self.network.specs if spec.name not in arrays})
        self.network.assign(quiet_heads(self.network.architecture, self.network.arrays()) | arrays)
        new = f"; new are the layers {', '.join(map(str, fresh))}" if fresh else ""
        self.notes.append(f"Starting from {stored.path}{new}")

    def _without_state(self, seen: int, seed: int) -> TrainingState:
        """As after the C program. The best score so far is found again, so that worse weights cannot replace it."""
        best = None
        if self.task.metric and (path := self.folder.weights("best")).exists():
            best = self.score(unpack(self.network.specs, read_weights(path)))
        return TrainingState(seen // self.task.rows, seed, best)
