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

from dusknet.ahead import ahead
from dusknet.data.datasets import DataFile
from dusknet.data.survey import Survey
from dusknet.engines.base import NotFiniteError
from dusknet.engines.native.target import default_threads
from dusknet.engines.torch.engine import usable_device
from dusknet.formats.weights import Weights, read_weights
from dusknet.layers.architecture import Architecture
from dusknet.layers.parameters import Parameters, unpack
from dusknet.model import Model, Settings
from dusknet.nn import Network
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
from dusknet.train.transfer import fitting_arrays, quiet_heads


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
    stem: str | None = None
    """Of the saved files. The default is the cfg's."""
    by_header: bool = False
    """Darknet's rule: any whole weights go on from the iteration that their header gives."""
    validate: bool = True
    score_epochs: int = 4
    iou: float = 0.5


class EarlierRunError(DusknetError):
    def __init__(self, path: Path) -> None:
        remedy = "go on with --resume, choose another folder with --backup, or give --overwrite"
        super().__init__(f"{path} is from an earlier run; {remedy}")
        self.path = path


class Training:
    """Everything is read and checked when this is made. Iterating it trains."""

    def __init__(self, data: Path, cfg: Path, options: Options) -> None:
        self.architecture = architecture = Architecture(cfg)
        check_trainable(architecture)
        self.notes: list[str] = []
        self.saved: list[Path] = []
        """The weights that the latest iteration wrote."""
        self._options, self._stopping = options, False
        self._threads = options.threads or default_threads()
        self.device = usable_device(options.device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self._objective = Objective(architecture)
        self._schedule = Schedule(architecture)
        self.iterations = self._schedule.iterations
        files = DataFile(data, options.encoding, options.names) if architecture.net.width else None
        self.task = self._task(files) if files else CharacterTask(architecture, data)
        self.backup = Backup(options.backup or (files.backup if files else Path("backup")), options.stem or cfg.stem)
        self._last_every = (files and files.count("savelast")) or 100
        self._numbered_every = (files and files.count("saveweights")) or (1000 if self.iterations < 10_000 else 10_000)
        self._score_every = max(100, options.score_epochs * self.task.epoch // self.task.rows)

        seed = secrets.randbits(31) if options.seed is None else options.seed
        torch.set_num_threads(self._threads)
        torch.manual_seed(seed)
        self.network = Network(architecture).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if not any(spec.learned for spec in self.network.specs):
            raise DusknetError(f"{cfg}: the network has no weights to train")
        self._optimiser = Optimiser(self.network)
        self.standing = self._start(seed)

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

    def _start(self, seed: int) -> Standing:
        options, last, earlier = self._options, self.backup.last, self.backup.earlier_weights()
        path = last if options.resume and last.exists() else options.weights
        stored, standing = read_weights(path) if path else None, Standing(0, seed)
        resumes = stored is not None and self._resumes(stored)
        own = resumes and path is not None and path.resolve() == last.resolve()
        if stored and resumes:
            self.network.assign(unpack(self.network.specs, stored))
            restored = restore(stored.path, self.network, self._optimiser)
            standing = restored or self._without_state(stored.seen, seed)
            self.network.seen = standing.iteration * self.task.rows
            if own and restored and self.network.seen > stored.seen:  # it ended between the state and the weights
                self.network.save(last)
            self.notes.append(f"Resuming after iteration {standing.iteration} from {path}")
        elif stored:
            self._take_layers(stored)
        if earlier and not own and not options.overwrite and standing.iteration < self.iterations:
            raise EarlierRunError(earlier[0])
        return standing

    def _resumes(self, stored: Weights) -> bool:
        whole = len(stored.values) == sum(spec.size for spec in self.network.specs)
        by_header = self._options.by_header and whole and stored.seen > 0
        return (by_header or stored.path.name == self.backup.last.name) and not self._options.clear

    def _take_layers(self, stored: Weights) -> None:
        arrays = fitting_arrays(self.architecture, stored)
        fresh = sorted({spec.layer for spec in self.network.specs if spec.name not in arrays})
        self.network.assign(quiet_heads(self.architecture, self.network.arrays()) | arrays)
        new = f"; new are the layers {', '.join(map(str, fresh))}" if fresh else ""
        self.notes.append(f"Starting from {stored.path}{new}")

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
            rate, self.saved = self._schedule(iteration, seed), []
            loss = self._learn(iteration, batches, rate)
            before = self.standing.average_loss
            average = loss if before is None else 0.9 * before + 0.1 * loss
            self.standing = self.standing._replace(iteration=iteration, average_loss=average)
            progress = Progress(iteration, loss, average, rate, time.perf_counter() - start)
            try:
                progress = progress._replace(score=self._validate())
            except Exception:
                self._save(metrics, stopping=True)  # a failure to score must not cost the training
                raise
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
        if not math.isfinite(mean := float(total.item() / rows)):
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
            self._save_weights("best")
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
            self._save_weights(iteration)
        if finished:
            self._save_weights("final")
        if finished or stopping or iteration % self._last_every == 0:
            self.backup.save(self.network, self._optimiser, self.standing)
            self.saved.append(self.backup.last)
            metrics.draw(self.backup.chart, self.backup.stem, self.iterations)

    def _save_weights(self, suffix: str | int) -> None:
        self.saved.append(self.backup.weights(suffix))
        self.network.save(self.saved[-1])
