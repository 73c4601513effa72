"""A training run, as a stream of events that any interface can show."""

import functools
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from dusknet.errors import DusknetError, NotFiniteError, needing

with needing("train"):
    import filelock  # noqa: F401
    import safetensors  # noqa: F401
    import torch

from dusknet.data.datasets import Dataset
from dusknet.data.discovery import open_dataset
from dusknet.data.survey import Survey
from dusknet.inference.model import Model, Settings
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import Parameters
from dusknet.nn import Network
from dusknet.training.checkpoint import TrainingState
from dusknet.training.distributed.process_group import ProcessGroup, RankLostError, assign_device
from dusknet.training.distributed.spawn import spawned_ranks
from dusknet.training.folder import FolderInUseError, RunFolder
from dusknet.training.method import Method
from dusknet.training.options import Options
from dusknet.training.recorder import Recorder, SavePeriods
from dusknet.training.records import Progress
from dusknet.training.schedule import Schedule
from dusknet.training.start import Start, Starter
from dusknet.training.step import TrainStep
from dusknet.training.support import check_trainable
from dusknet.training.tasks.base import Batch, Task
from dusknet.training.tasks.characters import CharacterTask
from dusknet.training.tasks.classifier import ClassifierTask
from dusknet.training.tasks.detector import DetectorTask
from dusknet.utils.cores import default_threads
from dusknet.utils.prefetch import prefetching_map


class Training:
    """A run. Making one reads and checks everything, and changes no file; iterating it trains."""

    def __init__(self, data: Path, cfg: Path, options: Options, group: ProcessGroup | None = None) -> None:
        self.architecture = architecture = Architecture(cfg)
        check_trainable(architecture)
        self.notes: list[str] = []
        """Lines for the user to read before the run."""
        self.saved: list[Path] = []
        """The weights files that the latest iteration wrote."""
        self._options, self._stopping = options, False
        self.group, self.device = assign_device(options.device, group or ProcessGroup.launched())
        must_spawn = group is None and ProcessGroup.launched().size < self.group.size
        self._make_rank = functools.partial(Training, data, cfg, options) if must_spawn else None
        self._threads = options.threads or max(1, default_threads() // self.group.local_size)
        self._schedule = Schedule(architecture)
        self.iterations = self._schedule.iterations
        files = open_dataset(data, options.encoding, options.names, options.exif) if architecture.net.width else None
        self.task = self._task(files) if files else CharacterTask(architecture, data)
        self.task.for_gpu = self.device.type == "cuda"
        self.folder = RunFolder(options.backup or (files.backup if files else Path("backup")), options.stem or cfg.stem)
        self._periods = SavePeriods(
            files.count("savelast") if files else None,
            options.save_every or (files.count("saveweights") if files else None),
        )
        self._score_every = max(100, options.score_epochs * self.task.epoch // self.task.rows)

        if self.task.per_pass * self.task.subdivisions < self.group.size * self.task.unit:
            raise DusknetError(f"{cfg}: the batch is too small for {self.group.size} devices to share; raise it")

        seed = secrets.randbits(31) if options.seed is None else options.seed
        torch.manual_seed(seed)
        self.network = Network(architecture).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not any(spec.learned for spec in self.network.specs):
            raise DusknetError(f"{cfg}: the network has no weights to train")
        self.method = Method.choose(self.task, self.device, options.engine, options.precision)
        self._step = TrainStep(self.network, self.task, self.device, self.method, self._threads)
        self._start = self._find_start(seed) if self.group.is_leader else Start(TrainingState(0, seed))
        self.state = self._start.state

    def _find_start(self, seed: int) -> Start:
        """Loads the first weights, and notes the folder's files so that `_take_folder` can tell if they change."""
        score = functools.partial(self._score, group=ProcessGroup())
        with self.folder.locked():
            self._files_found = self.folder.files()
            start = Starter(self.network, self._step.optimiser, self.task, self.folder, self._options, score).start(
                seed
            )
        if start.note:
            self.notes.append(start.note)
        if not start.is_resumed and self.folder.saved_weights() and start.state.iteration < self.iterations:
            self.notes.append(f"The earlier run's files move to {self.folder.next_subfolder()}")
        return start

    def _task(self, files: Dataset) -> Task:
        """Checks the dataset, and makes the task that the cfg's heads call for."""
        architecture, options = self.architecture, self._options
        if not architecture.heads and architecture.build().outputs[-1].size != architecture.classes:
            raise DusknetError(f"{architecture.path}: it gives a map; a classifier needs [avgpool] or [connected]")
        keys = ["train", "valid"] if options.validate and "valid" in files.splits else ["train"]
        survey, rest = Survey(files, architecture, keys, self._threads), (options.exif, self._threads)
        survey.raise_or_warn()
        if not architecture.heads:
            return ClassifierTask(
                architecture,
                survey.names,
                survey.classifier_samples["train"],
                survey.classifier_samples.get("valid", []),
                *rest,
            )
        detector = DetectorTask(
            architecture,
            survey.names,
            survey.detector_samples["train"],
            survey.detector_samples.get("valid", []),
            *rest,
        )
        detector.iou = options.iou
        if (most := detector.largest_scale) > 1:
            self.notes.append(f"With random, sides grow up to {most:g} times; if memory runs out, raise subdivisions")
        return detector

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
        remaining, seed = range(self.state.iteration + 1, self.iterations + 1), self.state.seed
        if not remaining:
            return
        start, loaded = time.perf_counter(), self._loaded(remaining)
        batches = next(loaded)
        if recorder:
            recorder.show_batch(batches)
        for iteration in remaining:
            rate, failure = self._schedule(iteration, seed), None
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
                progress = progress._replace(score=self._validate())
            except Exception as error:
                failure = error
            stopping |= self._stopping and self.group.size == 1  # several ranks agree on it in the next all-reduce
            self.saved = recorder.record(progress, self.state, stopping or bool(failure)) if recorder else []
            if failure:
                raise failure
            yield progress
            if stopping:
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

    def _validate(self) -> float | None:
        """Scores the validation set if that is due, and notes a new best score in the state."""
        iteration, best = self.state.iteration, self.state.best
        due = iteration % self._score_every == 0 and iteration >= self.task.setting("burn_in")
        if not self.task.metric or not (due or iteration == self.iterations):
            return None
        self._step.release()
        if (score := self._score(self.network.arrays(), self.group)) is None:
            return 0.0
        if best is None or score >= best:
            self.state = self.state._replace(
                best=score, best_iteration=iteration, validation=self.task.validation_digest
            )
        return score

    def _score(self, arrays: Parameters, group: ProcessGroup) -> float | None:
        """The validation score, or None at an overflow, which batch norm's early statistics can cause."""
        settings = Settings(device=str(self.device), threads=self._threads, exif=self._options.exif)
        try:
            return self.task.score(Model(self.architecture, arrays, self.task.names, settings), group)
        except NotFiniteError:
            return None
