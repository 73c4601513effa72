"""Arrays to and from a device. A GPU's go through pinned memory, so that the host need not wait."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dusknet.graph.ops import Array

_SHARED_BYTES = 16 << 20
"""Smaller copies take one thread: when two of PyTorch's wake on one core, a copy stalls for some 8 ms."""


def _copy(source: Array, destination: Array) -> None:
    if destination.nbytes < _SHARED_BYTES:
        destination[...] = source
    else:
        torch.from_numpy(destination).copy_(torch.from_numpy(np.require(source, destination.dtype, ["C", "W"])))


def host_tensor(array: Array | torch.Tensor, device: torch.device) -> torch.Tensor:
    """An array as a copy on the host that is ready for the device to fetch. A tensor stays as it is."""
    if isinstance(array, torch.Tensor):
        return array
    dtype = torch.uint8 if array.dtype == np.uint8 else torch.float32
    room = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    _copy(array, room.numpy())
    return room


def upload(array: Array, device: torch.device) -> torch.Tensor:
    return host_tensor(array, device).to(device, non_blocking=device.type == "cuda")


def download(tensors: Sequence[Any]) -> list[Array]:
    """Copies tensors to the host with one wait for all. The results are not pinned, since pinned memory is scarce."""
    if not any(map(torch.is_tensor, tensors)):
        return list(tensors)
    device = tensors[0].device
    fetched = [tensor.to("cpu", non_blocking=device.type == "cuda") for tensor in tensors]
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    # NumPy asks for huge pages, so its fresh memory is many times quicker to fill than PyTorch's.
    arrays = [np.empty_like(tensor.numpy(), order="C") for tensor in fetched]
    for tensor, array in zip(fetched, arrays, strict=True):
        _copy(tensor.numpy(), array)
    return arrays
