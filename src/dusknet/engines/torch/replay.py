"""CUDA graphs: one launch for a whole network, whose many small launches would take longer than their work."""

import functools
import threading
from collections import Counter
from collections.abc import Callable, Sequence

import torch

from dusknet.utils.lru import LruCache

Function = Callable[..., Sequence[torch.Tensor]]

_WARM_UPS = 2
"""Eager runs of a shape before it is recorded, in which cuDNN chooses its kernels. A rare shape is never recorded."""

_lock = threading.Lock()
_side_stream = functools.cache(torch.cuda.Stream)
"""Warm-ups run on the stream that records, since libraries set up each stream at its first use."""


def _run_eagerly(function: Function, inputs: Sequence[torch.Tensor], device: torch.device) -> Sequence[torch.Tensor]:
    placed, side = [x.to(device, non_blocking=True) for x in inputs], _side_stream(device)
    side.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(side):
            return function(*placed)
    finally:
        torch.cuda.current_stream().wait_stream(side)


class _Recording:
    def __init__(
        self, function: Function, inputs: Sequence[torch.Tensor], device: torch.device, sibling: "_Recording | None"
    ) -> None:
        """Records a CUDA graph, which runs nothing yet. It shares the memory pool of an earlier one, `sibling`."""
        self._inputs = [torch.empty_like(x, device=device) for x in inputs]
        self._graph: torch.cuda.CUDAGraph = torch.cuda.CUDAGraph()
        memory = sibling._graph.pool() if sibling else None
        with torch.cuda.graph(self._graph, memory, _side_stream(device), capture_error_mode="thread_local"):
            self._outputs = function(*self._inputs)

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        for place, x in zip(self._inputs, inputs, strict=True):
            place.copy_(x, non_blocking=True)
        self._graph.replay()
        return [y.clone() for y in self._outputs]


class Replayed:
    """A function of tensors on one GPU, recorded for each of the latest shapes. Inputs may come from the host.

    The function must never wait for a value from the GPU, and only its first input's shape may need warming up.
    """

    def __init__(self, function: Function, device: torch.device) -> None:
        self._function, self._device = function, device
        self._uses: Counter[torch.Size] = Counter()
        self._recordings: LruCache[object, _Recording] = LruCache(8)

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        def record() -> _Recording:
            return _Recording(self._function, inputs, self._device, next(iter(self._recordings.kept.values()), None))

        with _lock, torch.cuda.device(self._device):
            self._uses[inputs[0].shape] += 1
            if self._uses[inputs[0].shape] <= _WARM_UPS:
                return _run_eagerly(self._function, inputs, self._device)
            return self._recordings.get(tuple(x.shape for x in inputs), record)(*inputs)
