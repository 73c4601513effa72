"""Which of a head's rows learn which truths."""

from typing import NamedTuple

import torch
from torch import Tensor

from dusknet.training.losses.rule import Grid


class Matches(NamedTuple):
    """Pairs of a row and a truth, in the order in which Darknet meets them.

    Padding pairs, which are not `real`, stay in the list: to drop them, the host would have to wait for a GPU.
    """

    picture: Tensor
    cell: Tensor
    anchor: Tensor
    truth: Tensor
    real: Tensor

    @classmethod
    def of(cls, picture: Tensor, cell: Tensor, anchor: Tensor, truth: Tensor) -> "Matches":
        """Matches that are all real."""
        return cls(picture, cell, anchor, truth, torch.ones_like(picture, dtype=torch.bool))

    @property
    def rows(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each pair's index into a grid."""
        return self.picture, self.cell, self.anchor

    @property
    def targets(self) -> tuple[Tensor, Tensor, Tensor]:
        """`rows` for writing: padding pairs go to a spare picture at the grid's end."""
        return torch.where(self.real, self.picture, -1), self.cell, self.anchor

    def slots(self, grid: Grid) -> Tensor:
        """Each pair's row as one number, in the order of Darknet's memory."""
        return (self.targets[0] * grid.values.shape[2] + self.anchor) * grid.values.shape[1] + self.cell

    def only(self, chosen: Tensor) -> "Matches":
        """The same list, with the pairs that are not chosen turned into padding."""
        return self._replace(real=self.real & chosen)

    def where(self, chosen: Tensor) -> "Matches":
        """A shorter list of only the chosen pairs."""
        return Matches(*(part[chosen] for part in self))
