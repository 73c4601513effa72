"""A training run, as a stream of events that any interface can show."""

import functools
import math
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from dusknet.errors import DusknetError, NotFiniteError, needing, warn

with needing("train"):
    import filelock  # noqa: F401
    import safetensors  # noqa: F401
    import torch

from dusknet.inference.model import Model, Settings
from dusknet.layers.parameters import Parameters
from dusknet.nn import Network
from dusknet.training.budget import Budget
from dusknet.training.checkpoint import TrainingState
from dusknet.training.distributed.process_group import ProcessGroup, RankLostError, assign_device
from dusknet.training.distributed.spawn import spawned_ranks
from dusknet.training.folder import FolderInUseError, can_hold
from dusknet.training.inputs import read_inputs
from dusknet.training.method import Method
from dusknet.training.options import Options
from dusknet.training.recorder import Recorder
from dusknet.training.records import Progress
from dusknet.training.schedule import Schedule
from dusknet.training.start import Start, Starter
from dusknet.training.step import TrainStep
from dusknet.training.tasks.base import Batch, Report
from dusknet.utils.cores import default_threads
from dusknet.utils.prefetch import prefetching_map

_RECIPE_VALIDATIONS = 8


class Training:
    """A run. Making one reads and checks everything, and changes no file; iterating it trains."""

    def __init__(self, data: Path, cfg: Path | None, options: Options, group: ProcessGroup | None = None) -> None:
        """Without `cfg`, the run follows a recipe that is chosen from the data, within a budget."""
        self.saved: list[Path] = []
        """The weights files that the latest iteration wrote."""
        self._stopping = False
        self.group, self.device = assign_device(options.device, group or ProcessGroup.launched())
        must_spawn = group is None and ProcessGroup.launched().size < self.group.size
        self._make_rank = functools.partial(Training, data, cfg, options) if must_spawn else None
        self._threads = options.threads or max(1, default_threads() // self.group.local_size)
        inputs = read_inputs(data, cfg, options, self._threads)
        self.task, self.folder, self._periods, self._options, notes, self._companions = inputs
        self.notes = list(notes)
        """Lines for the user to read before the run."""
        self.architecture = architecture = self.task.architecture
        self.cfg = architecture.path
        """The cfg that the weights go with: the folder's copy, once there is one."""
        self.task.for_gpu = self.device.type == "cuda"
        self._schedule = Schedule(architecture)
        self._budget = None if cfg else Budget(self.task, options)
        self._score_every = max(100, options.score_epochs * self.task.epoch // self.task.rows)
        if self._budget:
            self._score_every = max(100, math.ceil(self._schedule.iterations / _RECIPE_VALIDATIONS))
        if self.task.per_pass * self.task.subdivisions < self.group.size * self.task.unit:
            raise DusknetError(f"{self.cfg}: the batch is too small for {self.group.size} devices to share; raise it")

        seed = secrets.randbits(31) if options.seed is None else options.seed
        torch.manual_seed(seed)
        self.network = Network(architecture).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not any(spec.learned for spec in self.network.specs):
            raise DusknetError(f"{self.cfg}: the network has no weights to train")
        self.method = Method.choose(self.task, self.device, options.engine, options.precision)
        self._step = TrainStep(self.network, self.task, self.device, self.method, self._threads)
        self._start = self._find_start(seed) if self.group.is_leader else Start(TrainingState(0, seed))
        self.state = self._start.state

    @property
    def iterations(self) -> int:
        """The last iteration, as it is planned now."""
        return int(self.state.last_iteration or self.task.setting("max_batches"))

    def _find_start(self, seed: int) -> Start:
        """Loads the first weights, and notes the folder's files so that `_take_folder` can tell if they change."""

        def score(arrays: Parameters) -> float | None:
            return report.score if (report := self._report(arrays, ProcessGroup())) else None

        starter = Starter(self.network, self._step.optimiser, self.task, self.folder, self._options, score)
        with self.folder.locked():
            self._files_found = self.folder.files()
            start = starter.start(seed)
        if self._budget and not can_hold(self.cfg, self.architecture.text):
            remedy = "train with it as --cfg, or choose another folder with --backup"
            raise DusknetError(f"{self.cfg} is in the way of the recipe's cfg; {remedy}")
        if start.note and (start.is_resumed or not self._budget):  # a recipe has said where it starts
            self.notes.append(start.note)
        if not start.is_resumed and self.folder.saved_weights() and start.state.iteration < self._schedule.iterations:
            self.notes.append(f"The earlier run's files move to {self.folder.next_subfolder()}")
        state = self._budget.started(start.state) if self._budget else start.state._replace(last_iteration=None)
        return start._replace(state=state)

    def stop(self) -> None:
        """Asks the run to save and end after the current iteration. A signal handler may call it."""
        self._stopping = True

    def __iter__(self) -> Iterator[Progress]:
        with ExitStack() as stack:
            has_work = self.state.iteration < self.iterations
            is_writer = self.group.is_leader and (has_work or (self._start.is_resumed and self._start.must_save))
            recorder = self._take_folder(stack) if is_writer else None
            if self._make_rank:
                if not has_work:
                    return
                self.group = stack.enter_context(spawned_ranks(self.group, self._make_rank))
            self.group.join(self.device)
            stack.callback(self.group.leave)
            stack.callback(self._step.release)
            self._synchronise()
            yield from self._iterations(recorder)

    def _take_folder(self, stack: ExitStack) -> Recorder:
        """Locks the folder until `stack` closes, and clears it of any earlier run."""
        stack.enter_context(self.folder.locked())
        if self.folder.files() != self._files_found:  # another run came and went since this one chose its start
            raise FolderInUseError(self.folder.path)
        self.folder.remove_drafts()
        if not self._start.is_resumed:
            self.folder.set_aside()
        taken = self.folder.complete(self._companions)
        for path in taken:
            warn(f"{path} is not this run's, and stays as it is; for a folder that is complete, give another --backup")
        self.cfg = self.cfg if self.folder.cfg in taken else self.folder.cfg
        recorder = Recorder(self.folder, self.network, self._step, self.task, self._periods, self._start.history)
        stack.enter_context(closing(recorder.metrics))
        if self.state.loss_scaling:
            self._step.scaler.load_state_dict(self.state.loss_scaling)
        if self._start.must_save:
            recorder.save(self.state)
        return recorder

    def _synchronise(self) -> None:
        """Gives every rank what the leader has loaded, so that machines need no common folder."""
        if self.group.size == 1:
            return
        optimiser = self._step.optimiser
        tensors = {name: tensor.cpu() for name, tensor in optimiser.state().items()}
        self.state, arrays, tensors = self.group.broadcast((self.state, self.network.arrays(), tensors))
        self.network.assign(arrays)
        optimiser.restore(tensors)
        if self.state.loss_scaling:
            self._step.scaler.load_state_dict(self.state.loss_scaling)

    def _iterations(self, recorder: Recorder | None) -> Iterator[Progress]:
        if self.state.iteration >= self.iterations:
            return
        remaining = range(self.state.iteration + 1, sys.maxsize if self._budget else self.iterations + 1)
        seed = self.state.seed
        start, loaded = time.perf_counter(), self._loaded(remaining)
        batches = next(loaded)
        if recorder:
            recorder.show_batch(batches)
        for iteration in remaining:
            self._schedule.iterations = self.iterations
            rate, failure, report = self._schedule(iteration, seed), None, None
            try:
                result = self._step(batches, iteration, seed, rate, self.group, self._stopping)
            except RankLostError:
                if recorder and self.state.iteration:
                    recorder.save(self.state)
                raise
            # A failure to load or to score is raised only after a save, so that it does not cost the training.
            try:
                batches = next(loaded, [])  # before the wait, so that loading overlaps a GPU's work
            except Exception as error:
                failure = error
            loss, stopping = result.wait()
            before = self.state.average_loss
            average = loss if before is None else 0.9 * before + 0.1 * loss
            self.state = self.state._replace(iteration=iteration, average_loss=average)
            progress = Progress(iteration, loss, average, rate, time.perf_counter() - start)
            try:
                self.state = self._paced(progress.seconds)
                report = self._validate()
            except Exception as error:
                failure = error
            progress = progress._replace(score=report.score if report else None, iterations=self.iterations)
            if recorder and report and self.state.best_iteration == iteration:
                recorder.save_scores({"iteration": iteration, **report.figures})
            stopping |= self._stopping and self.group.size == 1  # several ranks agree on it in the next all-reduce
            self.saved = recorder.record(progress, self.state, stopping or bool(failure)) if recorder else []
            if failure:
                raise failure
            yield progress
            if stopping or iteration == self.iterations:
                return
            start = time.perf_counter()

    def _loaded(self, iterations: range) -> Iterator[list[Batch]]:
        """Each iteration's batches, loaded ahead where the device is not the CPU."""
        load = functools.partial(self.task.batches, self.state.seed, group=self.group)
        # On a CPU, loading ahead would only disturb the other threads.
        if self.device.type == "cpu":
            return map(load, iterations)
        if not self.task.for_gpu:
            return prefetching_map(load, iterations, 1)
        # Pinning memory makes a CUDA context on the loader thread's current GPU, which by default is the first.
        return prefetching_map(
            load, iterations, 2, functools.partial(torch.cuda.set_device, torch.cuda.current_device())
        )

    def _paced(self, seconds: float) -> TrainingState:
        """The state with the last iteration that the budget allows. Ranks follow the leader's clock."""
        if not (self._budget and self._budget.deadline):
            return self.state
        return self.group.broadcast(self._budget.paced(self.state, seconds))

    def _validate(self) -> Report | None:
        """Scores the validation set if that is due, and notes in the state what follows from the score."""
        iteration, best = self.state.iteration, self.state.best
        due = iteration % self._score_every == 0 and iteration >= self.task.setting("burn_in")
        if not self.task.metric or not (due or iteration == self.iterations):
            return None
        self._step.release()
        if (report := self._report(self.network.arrays(), self.group)) is None:
            return Report(0.0, {})
        gain = math.inf if best is None else report.score - best
        if gain >= -(self._budget.noise if self._budget and iteration == self.iterations else 0):
            digest = self.task.validation_digest
            self.state = self.state._replace(best=report.score, best_iteration=iteration, validation=digest)
        if self._budget:
            self.state = self.group.broadcast(self._budget.scored(self.state, gain))
        return report

    def _report(self, arrays: Parameters, group: ProcessGroup) -> Report | None:
        """The validation's result, or None at an overflow, which batch norm's early statistics can cause."""
        settings = Settings(device=str(self.device), threads=self._threads, exif=self._options.exif)
        try:
            return self.task.report(Model(self.architecture, arrays, self.task.names, settings), group)
        except NotFiniteError:
            return None
