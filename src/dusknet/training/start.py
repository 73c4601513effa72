"""Where a run starts: from random weights, from given ones, or where it had stopped. Nothing is written here."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError
from dusknet.formats.weights import Weights, read_weights
from dusknet.layers.parameters import Parameters, unpack
from dusknet.nn import Network
from dusknet.training.checkpoint import Checkpoint, TrainingState, is_resumable, restore
from dusknet.training.folder import RunFolder
from dusknet.training.metrics import read_history
from dusknet.training.optimiser import Optimiser
from dusknet.training.options import Options
from dusknet.training.records import Progress
from dusknet.training.tasks.base import Task
from dusknet.training.transfer import fitting_arrays, inherited_heads, initial_heads, source_of


class EarlierRunError(DusknetError):
    """The folder holds `path`, an earlier run's weights. `last` is the file to resume that run from, if any."""

    def __init__(self, path: Path, last: Path | None) -> None:
        remedy = "go on with --resume, " * bool(last) + "choose another folder with --backup, or give --overwrite"
        super().__init__(f"{path} is from an earlier run; {remedy}")
        self.path, self.last = path, last


class Start(NamedTuple):
    """The point from which a run trains."""

    state: TrainingState
    note: str | None = None
    """Tells the user which weights it starts from."""
    is_resumed: bool = False
    """Whether the files in the folder are this run's own."""
    history: Sequence[Progress] = ()
    must_save: bool = False
    """Whether to save before training: the last save was cut short, or the first weights are about to be moved."""


class Starter(NamedTuple):
    """Chooses a run's `Start`, and loads its weights into the network and the optimiser."""

    network: Network
    optimiser: Optimiser
    task: Task
    folder: RunFolder
    options: Options
    score: Callable[[Parameters], float | None]

    def start(self, seed: int) -> Start:
        options, last = self.options, self.folder.last
        path = last if options.resume and is_resumable(last) else options.weights
        if path and not options.clear and path.resolve() == last.resolve() and is_resumable(last):
            return self._resumed(seed)
        start = self._from_weights(read_weights(path), seed) if path else Start(TrainingState(0, seed))
        if options.resume and not path:
            start = start._replace(note=f"{last} does not exist yet, so the run starts at iteration 0")
        earlier = self.folder.saved_weights()
        if earlier and not options.overwrite and start.state.iteration < self.task.setting("max_batches"):
            raise EarlierRunError(earlier[0], last if last.exists() and not options.clear else None)
        return start._replace(must_save=path is not None and path.resolve() in map(Path.resolve, earlier))

    def _resumed(self, seed: int) -> Start:
        """Goes on with the folder's own run."""
        last = self.folder.last
        state, history, is_complete = self._checkpoint(last, seed)
        if history is None:
            history = read_history(self.folder.metrics, state.iteration)
        note = f"Resuming after iteration {state.iteration} from {last}"
        return Start(self._with_best(state, is_complete), note, True, history, not is_complete)

    def _from_weights(self, stored: Weights, seed: int) -> Start:
        """Starts a new run. Another run's `_last` hands on its iteration and optimiser, but not its scores."""
        is_whole = len(stored.values) == sum(spec.size for spec in self.network.specs)
        by_header = self.options.by_header and is_whole and stored.seen > 0
        if (by_header or stored.path.name == self.folder.last.name) and not self.options.clear:
            state = self._checkpoint(stored.path, seed).state._replace(best=None, best_iteration=None)
            return Start(state, f"Going on after iteration {state.iteration} of {stored.path}")
        architecture, source = self.network.architecture, source_of(stored)
        arrays = fitting_arrays(architecture, stored, source)
        fresh = sorted({spec.layer for spec in self.network.specs if spec.name not in arrays})
        initial = self.network.arrays() | initial_heads(architecture, self.network.arrays())
        inherited = inherited_heads(architecture, initial, source, stored) if source else {}
        self.network.assign(initial | inherited | arrays)
        new = f"; new are the layers {', '.join(map(str, fresh))}" if fresh else ""
        return Start(TrainingState(0, seed), f"Starting from {stored.path}{new}")

    def _checkpoint(self, path: Path, seed: int) -> Checkpoint:
        """Loads weights with their state file. Without one, as after the C program, the header has the iteration."""
        seen = 0
        if path.exists():
            stored = read_weights(path)
            self.network.assign(unpack(self.network.specs, stored))
            seen = stored.seen
        from_header = Checkpoint(TrainingState(seen // self.task.rows, seed), None, True)
        checkpoint = restore(path, self.network, self.optimiser) or from_header
        self.network.seen = checkpoint.state.iteration * self.task.rows
        return checkpoint

    def _with_best(self, state: TrainingState, is_saved: bool) -> TrainingState:
        """The state, with the score that `_best.weights` has on the present validation set."""
        path, digest = self.folder.best, self.task.validation_digest
        is_pending = not is_saved and state.best_iteration == state.iteration
        if digest and state.validation == digest and (is_pending or path.exists()):
            return state
        best = self.score(unpack(self.network.specs, read_weights(path))) if digest and path.exists() else None
        return state._replace(best=best, best_iteration=None, validation=digest)
