"""Pictures to network inputs, on PyTorch's device. Only the 8-bit pixels travel there."""

import functools

import numpy as np
import torch
import torch.nn.functional as F

from dusknet.engines.torch.transfers import upload
from dusknet.vision.fit import FILL, Fit
from dusknet.vision.pictures import Pixels


def resize(pixels: Pixels, fit: Fit, device: torch.device) -> torch.Tensor:
    """A picture as a float32 NCHW batch of one."""
    grid, outside = _grid(fit, device)
    planes = upload(pixels, device).permute(2, 0, 1)[None].float()
    return F.grid_sample(planes, grid, padding_mode="border", align_corners=True).div_(255).masked_fill_(outside, FILL)


@functools.lru_cache(maxsize=16)
def _grid(fit: Fit, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Where each cell samples, from -1 to 1 across the picture; and the cells that the picture does not reach."""
    axes = (fit.samples(axis) * (2 / max(1, fit.picture[axis] - 1)) - 1 for axis in (0, 1))
    grid = torch.stack(torch.meshgrid([upload(axis.astype(np.float32), device) for axis in axes], indexing="xy"), 2)
    return grid[None], (grid < -1).any(2)
