"""A training run, as a stream of events that any interface can show."""

import functools
import math
import secrets
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from dusknet.errors import DusknetError, NotFiniteError, needing

with needing("train"):
    import safetensors  # noqa: F401
    import torch

from dusknet.data.datasets import DataFile
from dusknet.data.survey import Survey
from dusknet.inference.model import Model, Settings
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import Parameters
from dusknet.nn import Network
from dusknet.training.checkpoint import RunFolder, TrainingState
from dusknet.training.distributed.process_group import ProcessGroup, RankLostError, assign_device
from dusknet.training.distributed.spawn import spawned_ranks
from dusknet.training.method import Method
from dusknet.training.options import Options
from dusknet.training.records import Metrics, Progress, draw_batch
from dusknet.training.schedule import Schedule
from dusknet.training.start import Start
from dusknet.training.step import TrainStep
from dusknet.training.support import check_trainable
from dusknet.training.tasks.base import Batch, PictureTask, Task
from dusknet.training.tasks.characters import CharacterTask
from dusknet.training.tasks.classifier import ClassifierTask
from dusknet.training.tasks.detector import DetectorTask
from dusknet.utils.cores import default_threads
from dusknet.utils.prefetch import prefetching_map

_SECONDS_BETWEEN_SAVES = 30
"""On a GPU, a hundred iterations can take less time than one save."""


class Training:
    """Everything is read and checked when this is made. Iterating it trains."""

    def __init__(self, data: Path, cfg: Path, options: Options, group: ProcessGroup | None = None) -> None:
        self.architecture = architecture = Architecture(cfg)
        check_trainable(architecture)
        self.notes: list[str] = []
        self.saved: list[Path] = []
        """The weights that the latest iteration wrote."""
        self._options, self._stopping = options, False
        self.group, self.device = assign_device(options.device, group or ProcessGroup.launched())
        starts_followers = group is None and ProcessGroup.launched().size < self.group.size
        self._follower = functools.partial(Training, data, cfg, options) if starts_followers else None
        self._threads = options.threads or max(1, default_threads() // self.group.local_size)
        self._schedule = Schedule(architecture)
        self.iterations = self._schedule.iterations
        files = DataFile(data, options.encoding, options.names) if architecture.net.width else None
        self.task = self._task(files) if files else CharacterTask(architecture, data)
        self.task.for_gpu = self.device.type == "cuda"
        self.folder = RunFolder(options.backup or (files.backup if files else Path("backup")), options.stem or cfg.stem)
        stated = files and files.count("savelast")
        self._last_every, self._seconds_between_saves = (stated, 0) if stated else (100, _SECONDS_BETWEEN_SAVES)
        self._next_save = -math.inf
        self._numbered_every = (files and files.count("saveweights")) or (1000 if self.iterations < 10_000 else 10_000)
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
        self._optimiser = self._step.optimiser
        start = Start(
            self.network,
            self._optimiser,
            self.task,
            self.folder,
            options,
            self.notes,
            lambda arrays: self._score(arrays, ProcessGroup()),
        )
        self.state = start.state(seed, self.iterations) if self.group.is_leader else TrainingState(0, seed)

    def _task(self, files: DataFile) -> Task:
        architecture, options = self.architecture, self._options
        if not architecture.heads and architecture.build().outputs[-1].size != architecture.classes:
            raise DusknetError(f"{architecture.path}: it gives a map; a classifier needs [avgpool] or [connected]")
        keys = ["train", "valid"] if options.validate and "valid" in files.options else ["train"]
        survey, rest = Survey(files, architecture, keys, self._threads), (options.exif, self._threads)
        survey.settle()
        if not architecture.heads:
            return ClassifierTask(
                architecture, survey.names, survey.classed["train"], survey.classed.get("valid", []), *rest
            )
        detector = DetectorTask(architecture, survey.names, survey.boxed["train"], survey.boxed.get("valid", []), *rest)
        detector.iou = options.iou
        if (most := detector.largest_scale) > 1:
            self.notes.append(f"With random, sides grow up to {most:g} times; if memory runs out, raise subdivisions")
        return detector

    def stop(self) -> None:
        """Has the run save and end after the current iteration. A signal handler may call it."""
        self._stopping = True

    def __iter__(self) -> Iterator[Progress]:
        if self._follower and self.state.iteration >= self.iterations:
            return
        with spawned_ranks(self.group, self._follower) if self._follower else nullcontext(self.group) as self.group:
            self.group.join(self.device)
            try:
                self._agree()
                yield from self._iterations()
            finally:
                self._step.release()
                self.group.leave()

    def _agree(self) -> None:
        """Every rank starts from what the leader has read, so machines need no common folder."""
        if self.group.size > 1:
            held = {name: tensor.cpu() for name, tensor in self._optimiser.state().items()}
            self.state, arrays, held = self.group.broadcast((self.state, self.network.arrays(), held))
            self.network.assign(arrays)
            self._optimiser.restore(held)
        if self.state.loss_scaling:
            self._step.scaler.load_state_dict(self.state.loss_scaling)

    def _iterations(self) -> Iterator[Progress]:
        remaining, seed = range(self.state.iteration + 1, self.iterations + 1), self.state.seed
        if not remaining:
            return
        leads = self.group.is_leader
        metrics = Metrics(self.folder.metrics, self.task.metric, self.state.iteration) if leads else None

        def record(progress: Progress, stopping: bool) -> None:
            if metrics:
                metrics.append(progress)
                self._save(metrics, stopping)

        start, loaded = time.perf_counter(), self._loaded(remaining)
        batches = next(loaded)
        if leads and isinstance(self.task, PictureTask):
            draw_batch(batches, self.task.names, self.folder.batch)
        for iteration in remaining:
            rate, self.saved = self._schedule(iteration, seed), []
            try:
                result = self._step(batches, iteration, seed, rate, self.group, self._stopping)
            except RankLostError:
                if metrics and self.state.iteration:
                    self._save(metrics, stopping=True)
                raise
            batches = next(loaded, [])  # the loader's turn at the interpreter comes while a GPU is busy
            loss, stopping = result.wait()
            before = self.state.average_loss
            average = loss if before is None else 0.9 * before + 0.1 * loss
            self.state = self.state._replace(iteration=iteration, average_loss=average)
            progress = Progress(iteration, loss, average, rate, time.perf_counter() - start)
            try:
                progress = progress._replace(score=self._validate())
            except Exception:
                record(progress, stopping=True)  # a failure to score must not cost the training
                raise
            stopping |= self._stopping and self.group.size == 1  # a group hears of it in the next iteration
            record(progress, stopping)
            yield progress
            if stopping:
                return
            start = time.perf_counter()

    def _loaded(self, iterations: range) -> Iterator[list[Batch]]:
        load = functools.partial(self.task.batches, self.state.seed, group=self.group)
        # On a CPU, loading ahead would only disturb the other threads.
        if self.device.type == "cpu":
            return map(load, iterations)
        if not self.task.for_gpu:
            return prefetching_map(load, iterations, 1)
        # Pinning memory opens the thread's GPU, which by default is the first.
        return prefetching_map(
            load, iterations, 2, functools.partial(torch.cuda.set_device, torch.cuda.current_device())
        )

    def _validate(self) -> float | None:
        iteration, best = self.state.iteration, self.state.best
        due = iteration % self._score_every == 0 and iteration >= self.task.setting("burn_in")
        if not self.task.metric or not (due or iteration == self.iterations):
            return None
        self._step.release()
        if (score := self._score(self.network.arrays(), self.group)) is None:
            return 0.0
        if self.group.is_leader and (best is None or score >= best):
            self._save_weights("best")
            self.state = self.state._replace(best=score)
        return score

    def _score(self, arrays: Parameters, group: ProcessGroup) -> float | None:
        """None at an overflow: early on, the running statistics can be too far off."""
        settings = Settings(device=str(self.device), threads=self._threads, exif=self._options.exif)
        try:
            return self.task.score(Model(self.architecture, arrays, self.task.names, settings), group)
        except NotFiniteError:
            return None

    def _save(self, metrics: Metrics, stopping: bool) -> None:
        """`_last` goes last: once it is there, nothing of its iteration is left to do."""
        iteration, finished = self.state.iteration, self.state.iteration == self.iterations
        if iteration % self._numbered_every == 0:
            self._save_weights(iteration)
        if finished:
            self._save_weights("final")
        if finished or stopping or (iteration % self._last_every == 0 and time.monotonic() >= self._next_save):
            self._next_save = time.monotonic() + self._seconds_between_saves
            state = self.state._replace(loss_scaling=self._step.scaler.state_dict() or None)
            self.folder.save(self.network, self._optimiser, state)
            self.saved.append(self.folder.last)
            metrics.draw(self.folder.chart, self.folder.stem, self.iterations)

    def _save_weights(self, suffix: str | int) -> None:
        self.saved.append(self.folder.weights(suffix))
        self.network.save(self.saved[-1])
