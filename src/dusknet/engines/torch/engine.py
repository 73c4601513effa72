"""Inference through PyTorch, on a CPU or a GPU."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from dusknet.engines.base import NotFiniteError, Runnable
from dusknet.engines.torch.lowering import PRIMITIVES, lower
from dusknet.errors import DusknetError
from dusknet.graph import ops
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph, fold_constants, for_inference
from dusknet.graph.tensor import ancestry


def usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise DusknetError(f"PyTorch cannot use the device {name}: {str(error).splitlines()[0]}") from error
    return device


class TorchEngine:
    def __init__(self, parameters: Mapping[str, Array], device: str, threads: int | None) -> None:
        self._parameters, self._device, self._threads = parameters, usable_device(device), threads

    def compile(self, graph: Graph) -> Runnable:
        graph = fold_constants(for_inference(graph, self._parameters, keep=PRIMITIVES))
        names = [x.op.name for x in ancestry(graph) if isinstance(x.op, ops.Input)]
        module = lower(graph, names, self._device, torch.float32).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            with self._settings():
                tensors = [self._to_device(inputs[name]) for name in names]
                outputs = [output.cpu().numpy().copy() for output in module(*tensors)]
            for in_input, arrays in ((True, inputs.values()), (False, outputs)):
                if not all(np.isfinite(array).all() for array in arrays):
                    raise NotFiniteError(in_input)
            return outputs

        return run

    def _to_device(self, array: Array) -> torch.Tensor:
        tensor = torch.from_numpy(np.require(array, np.float32, ["C", "W"]))
        return tensor.to(self._device).contiguous(memory_format=torch.channels_last)

    @contextmanager
    def _settings(self) -> Iterator[None]:
        """By default cuDNN rounds to TF32, which is a hundred times coarser than `exact` promises."""
        before = torch.get_num_threads()
        torch.set_num_threads(self._threads or before)
        try:
            with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                yield
        finally:
            torch.set_num_threads(before)
