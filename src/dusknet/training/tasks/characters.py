"""Training a recurrent network to predict a file's next byte."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from dusknet.errors import DusknetError, naming
from dusknet.layers.architecture import Architecture
from dusknet.training.distributed.process_group import ProcessGroup
from dusknet.training.tasks.base import Batch, Task


class CharacterTask(Task):
    """Each sample is `time_steps` bytes from a random place in the text, run from a zero state."""

    def __init__(self, architecture: Architecture, path: Path) -> None:
        self._symbols, self._steps = architecture.net.inputs, architecture.net.time_steps
        super().__init__(architecture, [str(symbol) for symbol in range(self._symbols)])
        with naming(path):
            self._text = np.fromfile(path, np.uint8)
        if architecture.classes != self._symbols:
            raise DusknetError(f"{architecture.path}: a character model needs as many outputs as inputs")
        if len(self._text) <= self._steps:
            raise DusknetError(f"{path}: the text must be longer than time_steps={self._steps}")
        if self._text.max() >= self._symbols:
            raise DusknetError(f"{path}: it has the byte {self._text.max()}, so the cfg needs inputs=256")
        self.epoch = len(self._text)

    def batches(self, seed: int, iteration: int, group: ProcessGroup = ProcessGroup()) -> list[Batch]:
        random = np.random.default_rng([seed, iteration])
        starts = random.integers(len(self._text) - self._steps, size=self.subdivisions * self.per_pass)
        moments = np.arange(self._steps + 1)[:, None]
        own = torch.from_numpy(self._text[starts[group.shard(len(starts))] + moments]).long()
        passes = torch.split(own, self.per_pass, 1)
        codes = (F.one_hot(symbols, self._symbols).float()[..., None, None] for symbols in passes)
        return [Batch(code[:-1].flatten(0, 1), code[1:].flatten(0, 1)) for code in codes]
