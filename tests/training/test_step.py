"""One iteration's passes."""

import pytest
import torch

from dusknet.errors import DusknetWarning
from dusknet.training.step import TrainStep

from runs import cfg_for, training


def test_passes_are_halved_when_the_cpu_runs_out_of_memory(data, monkeypatch):
    def cramped(step, x, *others, whole=TrainStep._pass):
        if len(x) > 2:
            torch.empty(2**60, dtype=torch.uint8)
        return whole(step, x, *others)

    monkeypatch.setattr(TrainStep, "_pass", cramped)
    with pytest.warns(DusknetWarning, match="passes now take 2"):
        assert len(list(training(data, cfg_for(2)))) == 2
