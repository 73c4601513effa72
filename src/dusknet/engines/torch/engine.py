"""Inference through PyTorch, on a CPU or a GPU."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch

from dusknet.engines.base import Runnable
from dusknet.engines.torch.lowering import PRIMITIVES, lower
from dusknet.engines.torch.replay import Function, Replayed
from dusknet.engines.torch.transfers import download, staged
from dusknet.errors import DusknetError, NotFiniteError
from dusknet.graph import ops
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph, fold_constants, for_inference
from dusknet.graph.tensor import toposort


def usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise DusknetError(f"PyTorch cannot use the device {name}: {str(error).splitlines()[0]}") from error
    return device


def use_threads(count: int) -> None:
    if count != torch.get_num_threads():  # each setting empties oneDNN's cache
        torch.set_num_threads(count)


class TorchEngine:
    def __init__(self, parameters: Mapping[str, Array], device: str, threads: int | None, fast: bool) -> None:
        self._parameters, self.device, self._threads = parameters, usable_device(device), threads
        self.dtype = torch.float16 if fast and self.device.type == "cuda" else torch.float32

    def function(self, graph: Graph) -> tuple[Function, list[str]]:
        """From float32 tensors on the device to others; and the names of its arguments."""
        graph = fold_constants(for_inference(graph, self._parameters, keep=PRIMITIVES))
        names = [x.op.name for x in toposort(graph) if isinstance(x.op, ops.Input)]
        # cuDNN has channels-last kernels for half precision; for true float32 it would transpose around each one.
        planar = self.device.type == "cuda" and self.dtype == torch.float32
        dtype, layout = self.dtype, torch.contiguous_format if planar else torch.channels_last
        module = lower(graph, names, self.device, dtype).to(memory_format=layout)  # type: ignore[call-overload]
        return lambda *inputs: [y.float() for y in module(*(x.to(dtype, memory_format=layout) for x in inputs))], names

    def replayed(self, function: Function) -> Function:
        """Its inputs may come from the host."""
        if self.device.type == "cuda":
            return Replayed(function, self.device)
        return lambda *inputs: function(*(x.to(self.device) for x in inputs))

    def compile(self, graph: Graph, objectness: Sequence[Sequence[int]] = ()) -> Runnable:
        function, names = self.function(graph)

        def checked(*inputs: torch.Tensor) -> list[torch.Tensor]:
            outputs = [y.contiguous() for y in function(*inputs)]
            return [*outputs, torch.stack([tensor.isfinite().all() for tensor in (*inputs, *outputs)])]

        replayed = self.replayed(checked)

        def run(inputs: Mapping[str, Array]) -> list[Array]:
            with self.settings():
                *outputs, finite = download(replayed(*(staged(inputs[name], self.device) for name in names)))
            if not finite.all():
                raise NotFiniteError("output" if finite[: len(names)].all() else "input")
            return outputs

        return run

    @contextmanager
    def settings(self) -> Iterator[None]:
        """By default cuDNN rounds to TF32, which is a hundred times coarser than `exact` promises."""
        before = torch.get_num_threads()
        use_threads(self._threads or before)
        try:
            with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
                yield
        finally:
            use_threads(before)
