"""Which of a head's rows learn which truths."""

from typing import NamedTuple

import torch
from torch import Tensor

from dusknet.training.losses.rule import Grid


class Matches(NamedTuple):
    """Pairs of a row and a truth, in the order in which Darknet meets them.

    Those that are not `real` stay in the list, for the host would have to wait for a GPU to learn how many are.
    """

    picture: Tensor
    cell: Tensor
    anchor: Tensor
    truth: Tensor
    real: Tensor

    @classmethod
    def of(cls, picture: Tensor, cell: Tensor, anchor: Tensor, truth: Tensor) -> "Matches":
        return cls(picture, cell, anchor, truth, torch.ones_like(picture, dtype=torch.bool))

    @property
    def rows(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.picture, self.cell, self.anchor

    @property
    def targets(self) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, for writing to a grid that has a spare picture at its end for the pairs that are not real."""
        return torch.where(self.real, self.picture, -1), self.cell, self.anchor

    def slots(self, grid: Grid) -> Tensor:
        """A number for each row, in the order of Darknet's memory."""
        return (self.targets[0] * grid.values.shape[2] + self.anchor) * grid.values.shape[1] + self.cell

    def only(self, chosen: Tensor) -> "Matches":
        return self._replace(real=self.real & chosen)

    def where(self, chosen: Tensor) -> "Matches":
        """A shorter list."""
        return Matches(*(part[chosen] for part in self))
