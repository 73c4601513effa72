"""How work and devices are divided among ranks."""

import numpy as np
import pytest
import torch

from dusknet import DusknetError
from dusknet.training.distributed.process_group import ProcessGroup, assign_device

from runs import cfg_for, training

TWO = "cpu,cpu"


def test_shares_cover_the_batch_in_whole_units():
    for size, count, unit in np.ndindex(5, 20, 2):
        shares = [ProcessGroup(rank, size + 1).shard(count, unit + 1) for rank in range(size + 1)]
        assert [index for share in shares for index in share] == list(range(count))
        assert all(share.start % (unit + 1) == 0 for share in shares if share)


def test_devices_must_suit_the_processes(data):
    assert assign_device("cpu", ProcessGroup(3, 4, 1, 2)) == (ProcessGroup(3, 4, 1, 2), torch.device("cpu"))
    with pytest.raises(DusknetError, match="3 devices for 2 processes"):
        assign_device("cpu,cpu,cpu", ProcessGroup(0, 2, 0, 2))
    with pytest.raises(DusknetError, match="cannot use the device cuda:99"):
        training(data, cfg_for(2), device="cpu,cuda:99")
    with pytest.raises(DusknetError, match="too small for 2 devices"):
        training(data, cfg_for(2, net="batch=1 subdivisions=1"), device=TWO)
