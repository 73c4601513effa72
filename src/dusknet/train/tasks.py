"""What a network is trained on. A batch depends only on the seed and the iteration, so a run can be resumed."""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch

from dusknet.data.datasets import Boxed, Classed
from dusknet.graph.ops import Array
from dusknet.layers.architecture import Architecture
from dusknet.model import Model
from dusknet.train.augment import Library, Random
from dusknet.train.team import Team
from dusknet.vision.fit import Size

Sample = TypeVar("Sample", Boxed, Classed)


class Batch(NamedTuple):
    """One subdivision."""

    x: torch.Tensor
    truth: torch.Tensor


class Task:
    metric: str | None = None
    """The name of the validation score, if there is one."""
    epoch = 1
    """Samples in the training set."""

    def __init__(self, architecture: Architecture, names: Sequence[str]) -> None:
        self.architecture, self.names = architecture, names
        self.setting = functools.cache(functools.partial(architecture.setting, None))
        self.subdivisions: int = self.setting("subdivisions")
        if not 1 <= self.subdivisions <= self.setting("batch"):
            raise architecture.net_section.header.error("subdivisions must be from 1 to batch")
        self.per_pass: int = self.setting("batch") // self.subdivisions
        self.rows = self.per_pass * self.subdivisions * architecture.net.time_steps
        """In one iteration."""
        self.unit = 2 if self.setting("contrastive") else 1
        """Samples that must stay in one pass: under contrastive=1, pictures come in pairs."""

    @property
    def steady(self) -> bool:
        """Whether every iteration has one size."""
        return True

    def passes(self, team: Team) -> list[range]:
        """This rank's samples of an iteration."""
        share = team.share(self.per_pass * self.subdivisions, self.unit)
        return [share[start : start + self.per_pass] for start in range(0, len(share), self.per_pass)]

    def batches(self, seed: int, iteration: int, team: Team = Team()) -> list[Batch]:
        raise NotImplementedError

    def split(self, batch: Batch, pieces: int) -> list[Batch]:
        """Into that many smaller passes, or as many as can be."""
        steps = self.architecture.net.time_steps
        size = -(-len(batch.x) // (steps * pieces * self.unit)) * self.unit
        parts = (
            [part.flatten(0, 1) for part in torch.split(torch.unflatten(rows, 0, (steps, -1)), size, 1)]
            for rows in batch
        )
        return list(map(Batch, *parts))

    def score(self, model: Model, team: Team) -> float:
        """Of the whole validation set, of which each rank takes a share."""
        raise NotImplementedError


class PictureTask(Task, Generic[Sample]):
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
        channels, height, width = architecture.input_shape()
        self.size, self.library = (width, height), Library(channels, exif)
        self._threads = ThreadPoolExecutor(threads, "dusknet-augment")

    def size_at(self, seed: int, iteration: int) -> Size:
        return self.size

    def make(self, sample: Sample, number: int, seed: int, size: Size, mixed: bool) -> tuple[Array, Array]:
        """The pixels and truth of the `number`th picture of the run. If `mixed`, it may take in others."""
        raise NotImplementedError

    def collate(self, truths: Sequence[Array]) -> Array:
        return np.stack(truths)

    def valid_share(self, team: Team) -> list[Sample]:
        return [self.valid[index] for index in team.share(len(self.valid))]

    def any_other(self, random: Random) -> Sample:
        return self.train[int(random.integers(len(self.train)))]

    def batches(self, seed: int, iteration: int, team: Team = Team()) -> list[Batch]:
        size, mixed = self.size_at(seed, iteration), bool(np.random.default_rng([seed, 0, iteration]).random() < 0.5)

        def make(number: int) -> tuple[Array, Array]:
            epoch, place = divmod(number // self.unit, len(self.train))
            return self.make(self.train[_shuffled(seed, epoch, len(self.train))[place]], number, seed, size, mixed)

        first = (iteration - 1) * self.rows
        passes = [self._threads.map(make, (first + place for place in places)) for places in self.passes(team)]
        return [
            Batch(
                torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2), torch.from_numpy(self.collate(truths)).float()
            )
            for pixels, truths in (zip(*made, strict=True) for made in passes)
        ]


@functools.lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)
