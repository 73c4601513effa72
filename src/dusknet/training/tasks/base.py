"""What a network is trained on. A batch depends only on the seed and the iteration, so a run can be resumed."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch

from dusknet.data.datasets import ClassifierSample, DetectorSample
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.layers.architecture import Architecture
from dusknet.training.distributed.process_group import ProcessGroup
from dusknet.training.folder import stamp
from dusknet.training.support import mixing_methods
from dusknet.training.tasks.augment import BatchPlan, Random
from dusknet.training.tasks.augmenter import Augmenter
from dusknet.vision.fit import Size

Sample = TypeVar("Sample", DetectorSample, ClassifierSample)


class Batch(NamedTuple):
    """The input and the truth of one subdivision."""

    x: torch.Tensor
    truth: torch.Tensor


class Report(NamedTuple):
    """The result of a validation."""

    score: float
    figures: dict[str, Any]
    """Everything that was measured, under the keys of `dusknet eval --json`."""


class Task:
    """A source of training batches, and the way to score a model."""

    metric: str | None = None
    """The name of the validation score, if there is one."""
    epoch = 1
    """Samples in the training set."""
    valid: Sequence[object] = ()
    for_gpu = False
    """Whether batches should come in pinned memory, and in few shapes."""

    def __init__(self, architecture: Architecture, names: Sequence[str]) -> None:
        self.architecture, self.names = architecture, names
        self.setting = functools.cache(functools.partial(architecture.setting, None))
        self.subdivisions: int = self.setting("subdivisions")
        if not 1 <= self.subdivisions <= self.setting("batch"):
            raise architecture.net_section.header.error("subdivisions must be from 1 to batch")
        self.per_pass: int = self.setting("batch") // self.subdivisions
        self.rows = self.per_pass * self.subdivisions * architecture.net.time_steps
        """The samples in one iteration, times their time steps."""
        self.unit = 2 if self.setting("contrastive") else 1
        """Samples that must stay in one pass: under contrastive=1, pictures come in pairs."""

    @property
    def has_fixed_size(self) -> bool:
        """Whether every iteration has the same input size."""
        return True

    @functools.cached_property
    def validation_digest(self) -> str | None:
        """Identifies the validation set and the metric. Only scores under the same digest can be compared."""
        return None

    def batches(self, seed: int, iteration: int, group: ProcessGroup = ProcessGroup()) -> list[Batch]:
        """This rank's subdivisions of an iteration's batch."""
        raise NotImplementedError

    def split(self, batch: Batch, pieces: int) -> list[Batch]:
        """Cuts a subdivision into that many smaller passes, or into as many as it allows."""
        steps = self.architecture.net.time_steps
        size = -(-len(batch.x) // (steps * pieces * self.unit)) * self.unit
        parts = (
            [part.flatten(0, 1) for part in torch.split(torch.unflatten(rows, 0, (steps, -1)), size, 1)]
            for rows in batch
        )
        return list(map(Batch, *parts))

    def report(self, model: Model, group: ProcessGroup) -> Report:
        """The figures of the whole validation set, of which each rank runs its shard."""
        raise NotImplementedError


class PictureTask(Task, Generic[Sample]):
    """A task whose samples are augmented pictures."""

    def __init__(
        self,
        architecture: Architecture,
        names: Sequence[str],
        train: Sequence[Sample],
        valid: Sequence[Sample],
        exif: bool,
        threads: int,
    ) -> None:
        super().__init__(architecture, names)
        if architecture.net.time_steps > 1:
            raise architecture.net_section.options["time_steps"].error("training on video sequences is not supported")
        self.train: Sequence[Sample] = train
        self.valid: Sequence[Sample] = valid
        self.epoch, self.metric = len(train), self.metric if valid else None
        self.mixing = mixing_methods(architecture)
        channels, height, width = architecture.input_shape()
        self.size, self.augmenter = (width, height), Augmenter(channels, exif, threads)

    @functools.cached_property
    def validation_digest(self) -> str | None:
        samples = [(sample.path, stamp(sample.path), np.asarray(sample[1]).tolist()) for sample in self.valid]
        return hashlib.sha256(ascii((self.scoring, samples)).encode()).hexdigest() if samples else None

    @property
    def scoring(self) -> tuple[object, ...]:
        """The settings on which the validation score depends."""
        return self.metric, self.size, self.architecture.net.letter_box

    def size_at(self, seed: int, iteration: int) -> Size:
        """The network's input size in that iteration."""
        return self.size

    def plan(self, samples: Sequence[Sample], random: Random, size: Size) -> BatchPlan:
        """Plans a canvas for each sample. Under mixup, CutMix or mosaic, half of the batches add other samples."""
        raise NotImplementedError

    def valid_shard(self, group: ProcessGroup) -> list[Sample]:
        return [self.valid[index] for index in group.shard(len(self.valid))]

    def with_others(self, samples: Sequence[Sample], views: int, random: Random) -> list[list[Sample]]:
        """For each canvas, its own sample followed by random ones, `views` in all."""
        rows = [[sample] for sample in samples]
        for row, others in zip(rows, random.integers(len(self.train), size=(len(rows), views - 1)), strict=True):
            row.extend(self.train[index] for index in others)
        return rows

    def batches(self, seed: int, iteration: int, group: ProcessGroup = ProcessGroup()) -> list[Batch]:
        """Every rank plans the whole batch, and draws its own shard."""
        numbers = range((iteration - 1) * self.rows, iteration * self.rows)
        turns = (divmod(number // self.unit, len(self.train)) for number in numbers)
        samples = [self.train[_shuffled(seed, epoch, len(self.train))[place]] for epoch, place in turns]
        (width, height), shard = self.size_at(seed, iteration), group.shard(self.rows, self.unit)
        plan = self.plan(samples, np.random.default_rng([seed, 3, iteration]), (width, height))
        x = torch.empty(len(shard), height, width, self.augmenter.channels, dtype=torch.uint8, pin_memory=self.for_gpu)
        self.augmenter.draw(plan, shard, x.numpy())
        truth = torch.empty(len(shard), *plan.truth.shape[1:], pin_memory=self.for_gpu)
        truth.numpy()[...] = plan.truth[shard.start : shard.stop]
        return list(map(Batch, *(torch.split(rows, self.per_pass) for rows in (x.permute(0, 3, 1, 2), truth))))


@functools.lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> Array:
    """The order of the samples in that epoch."""
    return np.random.default_rng([seed, 1, epoch]).permutation(count)
