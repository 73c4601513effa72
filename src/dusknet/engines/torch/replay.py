"""CUDA graphs: one launch for a whole network, whose many small launches would take longer than their work."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence

import torch

from dusknet.recent import Recent

Function = Callable[..., Sequence[torch.Tensor]]

_WARM_UPS = 2
"""Plain runs of a shape, in which cuDNN chooses its kernels. A shape that stays rare is never recorded."""


class _Recording:
    def __init__(self, function: Function, inputs: Sequence[torch.Tensor]) -> None:
        self._inputs, self._graph = [x.clone() for x in inputs], torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # libraries set up each stream at its first use, which cannot be recorded
            function(*self._inputs)
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._outputs = function(*self._inputs)

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        for place, x in zip(self._inputs, inputs, strict=True):
            place.copy_(x)
        self._graph.replay()
        return [y.clone() for y in self._outputs]


class Replayed:
    """A function of tensors on one GPU, recorded for each of the latest shapes."""

    def __init__(self, function: Function, device: torch.device) -> None:
        self._function, self._device, self._lock = function, device, threading.Lock()
        self._uses: Counter[object] = Counter()
        self._recordings: Recent[object, _Recording] = Recent(4)

    def __call__(self, *inputs: torch.Tensor) -> Sequence[torch.Tensor]:
        shapes = tuple(x.shape for x in inputs)
        with self._lock, torch.cuda.device(self._device):
            self._uses[shapes] += 1
            if self._uses[shapes] <= _WARM_UPS:
                return self._function(*inputs)
            return self._recordings.get(shapes, lambda: _Recording(self._function, inputs))(*inputs)
