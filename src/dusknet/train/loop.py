"""A training run, as a stream of events that any interface can show."""

import math
import secrets
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError, needing

with needing("train"):
    import safetensors  # noqa: F401
    import torch

from dusknet.data.datasets import DataFile
from dusknet.engines.base import NotFiniteError
from dusknet.engines.native.target import default_threads
from dusknet.engines.torch.engine import usable_device
from dusknet.formats.weights import read_weights
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import Parameters, unpack
from dusknet.model import Model, Settings
from dusknet.nn import Network
from dusknet.streaming import ahead
from dusknet.train.backup import Backup, Standing, restore
from dusknet.train.characters import CharacterTask
from dusknet.train.classifier import ClassifierTask
from dusknet.train.detector import DetectorTask
from dusknet.train.losses import Objective
from dusknet.train.optimiser import Optimiser
from dusknet.train.records import Metrics, Progress, draw_batch
from dusknet.train.schedule import Schedule
from dusknet.train.support import check_trainable
from dusknet.train.tasks import Batch, PictureTask, Task
from dusknet.train.transfer import fitting_arrays


class Options(NamedTuple):
    weights: Path | None = None
    """To start from. The run's own `_last` file resumes it, unless `clear` is set."""
    names: Path | None = None
    resume: bool = False
    clear: bool = False
    overwrite: bool = False
    backup: Path | None = None
    seed: int | None = None
    device: str | None = None
    threads: int | None = None
    exif: bool = True
    encoding: str = "utf-8"


class Training:
    """Everything is read and checked when this is made. Iterating it trains."""

    def __init__(self, data: Path, cfg: Path, options: Options) -> None:
        self.architecture = architecture = Architecture(cfg)
        check_trainable(architecture)
        self.notes: list[str] = []
        self._options, self._stopping = options, False
        self._threads = options.threads or default_threads()
        self.device = usable_device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._objective = Objective(architecture)
        self._schedule = Schedule(architecture)
        self.iterations = self._schedule.iterations
        files = DataFile(data, options.encoding, options.names) if architecture.net.width else None
        self.task = self._task(files) if files else CharacterTask(architecture, data)
        self.backup = Backup(options.backup or (files.backup if files else Path("backup")), cfg)
        self._last_every = (files and files.count("savelast")) or 100
        self._numbered_every = (files and files.count("saveweights")) or (1000 if self.iterations < 10_000 else 10_000)
        self._score_every = max(100, 4 * self.task.epoch // self.task.rows)

        seed = secrets.randbits(31) if options.seed is None else options.seed
        torch.set_num_threads(self._threads)
        torch.manual_seed(seed)
        self.network = Network(architecture).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not any(spec.learned for spec in self.network.specs):
            raise DusknetError(f"{cfg}: the network has no weights to train")
        self._optimiser = Optimiser(self.network)
        self.standing = self._start(seed)

    def _task(self, files: DataFile) -> Task:
        architecture, classes = self.architecture, self.architecture.classes
        names, keys = files.names(classes), ["train", "valid"] if "valid" in files.options else ["train"]
        rest = (self._options.exif, self._threads)
        if architecture.heads:
            train, *valid = (files.boxed(key, classes) for key in keys)
            return DetectorTask(architecture, names, train, valid[0] if valid else [], *rest)
        if architecture.build().outputs[-1].size != classes:
            raise DusknetError(
                f"{architecture.path}: its output is a map; a classifier ends with [avgpool] or [connected]"
            )
        pictures, *others = (files.classed(key, names) for key in keys)
        return ClassifierTask(architecture, names, pictures, others[0] if others else [], *rest)

    def _start(self, seed: int) -> Standing:
        options, backup, earlier = self._options, self.backup, self.backup.earlier_weights()
        weights = options.weights
        if options.resume and backup.last.exists():
            weights = backup.last
        resumes = weights is not None and weights.name == backup.last.name and not options.clear
        own = resumes and weights is not None and weights.resolve() == backup.last.resolve()
        if earlier and not own and not options.overwrite:
            remedy = "go on with --resume, choose another folder with --backup, or give --overwrite"
            raise DusknetError(f"{earlier[0]} is from an earlier run; {remedy}")
        if weights is None:
            return Standing(0, seed)
        stored = read_weights(weights)
        if resumes:
            self.network.assign(unpack(self.network.specs, stored))
            standing = restore(weights, self.network, self._optimiser) or self._without_state(stored.seen, seed)
            self.notes.append(f"Resuming after iteration {standing.iteration} from {weights}")
            return standing
        arrays = fitting_arrays(self.architecture, stored)
        self.network.assign(arrays)
        fresh = sorted(
            {spec.layer for spec in self.network.specs} - {s.layer for s in self.network.specs if s.name in arrays}
        )
        self.notes.append(
            f"Starting from {weights}" + f"; new are the layers {', '.join(map(str, fresh))}" * bool(fresh)
        )
        return Standing(0, seed)

    def _without_state(self, seen: int, seed: int) -> Standing:
        """As after the C program. The best score so far is found again, so that worse weights cannot replace it."""
        best = None
        if self.task.metric and (path := self.backup.weights("best")).exists():
            best = self._score(unpack(self.network.specs, read_weights(path)))
        return Standing(seen // self.task.rows, seed, best)

    def stop(self) -> None:
        """Has the run save and end after the current iteration. A signal handler may call it."""
        self._stopping = True

    def __iter__(self) -> Iterator[Progress]:
        remaining, seed = range(self.standing.iteration + 1, self.iterations + 1), self.standing.seed
        if not remaining:
            return
        metrics = Metrics(self.backup.metrics, self.task.metric, self.standing.iteration)

        def load(iteration: int) -> list[Batch]:
            return self.task.batches(seed, iteration)

        # On a CPU, loading ahead would only disturb PyTorch's threads.
        loaded = map(load, remaining) if self.device.type == "cpu" else ahead(load, remaining, 1)
        start = time.perf_counter()
        for iteration, batches in zip(remaining, loaded, strict=True):
            if iteration == remaining[0] and isinstance(self.task, PictureTask):
                draw_batch(batches, self.task.names, self.backup.batch)
            rate = self._schedule(iteration, seed)
            loss = self._learn(iteration, batches, rate)
            before = self.standing.average_loss
            average = loss if before is None else 0.9 * before + 0.1 * loss
            self.standing = self.standing._replace(iteration=iteration, average_loss=average)
            progress = Progress(iteration, loss, average, rate, time.perf_counter() - start, self._validate())
            metrics.append(progress)
            stopping = self._stopping
            self._save(metrics, stopping)
            yield progress
            if stopping:
                return
            start = time.perf_counter()

    def _learn(self, iteration: int, batches: Sequence[Batch], rate: float) -> float:
        torch.manual_seed(hash((self.standing.seed, iteration)))
        self._optimiser.prepare(iteration)
        rows, total = self.task.rows, torch.zeros((), device=self.device)
        for x, truth in batches:
            x = x.to(self.device) / 255 if x.dtype == torch.uint8 else x.to(self.device)
            outputs = self.network(x, self._objective.layers)
            tensors, deltas, loss = self._objective(x, outputs, truth.to(self.device), (iteration - 1) * rows)
            pairs = [(t, delta / -rows) for t, delta in zip(tensors, deltas, strict=True) if t.requires_grad]
            torch.autograd.backward([t for t, _ in pairs], [gradient for _, gradient in pairs])
            total += loss
        if not math.isfinite(mean := total.item() / rows):
            remedy = "lower learning_rate or raise burn_in. The files saved so far are sound"
            raise DusknetError(f"the loss is not finite at iteration {iteration}; {remedy}")
        self._optimiser.step(iteration, rate)
        self.network.seen = iteration * rows
        return mean

    def _validate(self) -> float | None:
        iteration, best = self.standing.iteration, self.standing.best
        due = iteration % self._score_every == 0 and iteration >= self.task.setting("burn_in")
        if not self.task.metric or not (due or iteration == self.iterations):
            return None
        try:
            score = self._score(self.network.arrays())
        except NotFiniteError:  # early on, the running statistics can be too far off
            return 0.0
        if best is None or score >= best:
            self.network.save(self.backup.weights("best"))
            self.standing = self.standing._replace(best=score)
        return score

    def _score(self, arrays: Parameters) -> float:
        on_cpu = self.device.type == "cpu"
        settings = Settings(engine="native" if on_cpu else "torch", device=str(self.device), threads=self._threads)
        return self.task.score(
            Model(self.architecture, arrays, self.task.names, settings._replace(exif=self._options.exif))
        )

    def _save(self, metrics: Metrics, stopping: bool) -> None:
        """`_last` goes last: once it is there, nothing of its iteration is left to do."""
        iteration, finished = self.standing.iteration, self.standing.iteration == self.iterations
        if iteration % self._numbered_every == 0:
            self.network.save(self.backup.weights(iteration))
        if finished:
            self.network.save(self.backup.weights("final"))
        if finished or stopping or iteration % self._last_every == 0:
            self.backup.save(self.network, self._optimiser, self.standing)
            metrics.draw(self.backup.chart, self.backup.stem, self.iterations)
