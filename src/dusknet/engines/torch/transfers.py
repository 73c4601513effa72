"""Arrays to and from a device. A GPU's go through pinned memory, so that the host need not wait."""

from collections.abc import Sequence

import numpy as np
import torch

from dusknet.graph.ops import Array

_SHARED_BYTES = 16 << 20
"""The least that PyTorch's threads are woken to copy. When two wake on one core, each copy stalls for some 8 ms."""


def _copy(source: Array, destination: Array) -> None:
    if destination.nbytes < _SHARED_BYTES:
        destination[...] = source
    else:
        torch.from_numpy(destination).copy_(torch.from_numpy(np.require(source, destination.dtype, ["C", "W"])))


def staged(array: Array, device: torch.device) -> torch.Tensor:
    """A copy on the host, ready for the device to fetch."""
    dtype = torch.uint8 if array.dtype == np.uint8 else torch.float32
    room = torch.empty(array.shape, dtype=dtype, pin_memory=device.type == "cuda")
    _copy(array, room.numpy())
    return room


def upload(array: Array, device: torch.device) -> torch.Tensor:
    return staged(array, device).to(device, non_blocking=device.type == "cuda")


def download(tensors: Sequence[torch.Tensor]) -> list[Array]:
    """With one wait for them all. The arrays are ordinary ones, as pinned memory is too scarce to give away."""
    device = tensors[0].device
    fetched = [tensor.to("cpu", non_blocking=device.type == "cuda") for tensor in tensors]
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
    # NumPy asks for huge pages, so its fresh memory is many times quicker to fill than PyTorch's.
    arrays = [np.empty_like(tensor.numpy(), order="C") for tensor in fetched]
    for tensor, array in zip(fetched, arrays, strict=True):
        _copy(tensor.numpy(), array)
    return arrays
