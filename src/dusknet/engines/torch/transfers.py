"""Arrays to and from a device. A GPU's go through pinned memory, into which PyTorch copies on several threads."""

from collections.abc import Sequence

import numpy as np
import torch

from dusknet.graph.ops import Array


def staged(array: Array, device: torch.device) -> torch.Tensor:
    """A copy on the host, which the device can fetch while the host goes on."""
    given = torch.from_numpy(np.require(array, np.uint8 if array.dtype == np.uint8 else np.float32, ["C", "W"]))
    return torch.empty(given.shape, dtype=given.dtype, pin_memory=device.type == "cuda").copy_(given)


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
    for array, tensor in zip(arrays, fetched, strict=True):
        torch.from_numpy(array).copy_(tensor)
    return arrays
