"""Inference through PyTorch, on a CPU or a GPU."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from dusknet.engines.base import DeviceArray, Precision, Timing
from dusknet.engines.torch.lowering import PRIMITIVES, lower
from dusknet.engines.torch.replay import Function, Replayed
from dusknet.engines.torch.resize import resize
from dusknet.engines.torch.transfers import download, host_tensor
from dusknet.errors import DusknetError, NotFiniteError
from dusknet.graph import ops
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph, fold_constants, for_inference, input_names, rewrite
from dusknet.graph.tensor import Tensor
from dusknet.vision.fit import Fit
from dusknet.vision.pictures import Pixels, packed

_settings_lock = threading.RLock()
"""PyTorch's options are global, so one thread must not restore them while another runs."""


def usable_device(name: str) -> torch.device:
    """The device, once it has run a kernel: a GPU that is too old for this PyTorch still allocates."""
    try:
        device = torch.device(name)
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        remedy = "install a build of PyTorch for this GPU, or " * ("no kernel image" in cause)
        raise DusknetError(f"PyTorch cannot use the device {name}: {cause}; {remedy}choose the device cpu") from error
    return device


def use_threads(count: int) -> None:
    if count != torch.get_num_threads():  # each setting empties oneDNN's cache
        torch.set_num_threads(count)


class TorchEngine:
    batch = 8
    use_thread_context = None
    prepare_picture = staticmethod(packed)
    download = staticmethod(download)

    def __init__(self, parameters: Mapping[str, Array], device: str, threads: int | None, precision: Precision) -> None:
        self.parameters, self.device, self._threads = parameters, usable_device(device), threads
        self.dtype = torch.float16 if precision == "fast" and self.device.type == "cuda" else torch.float32

    def __str__(self) -> str:
        return f"torch on {self.device}"

    def compile(self, graph: Graph) -> "TorchExecutable":
        return TorchExecutable(self, graph)

    def view(self, output: Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        module = lower([output], input_names([output]), self.device, torch.float32)
        return lambda x: module(x)[0]

    def preprocess(self, pictures: Sequence[Pixels], fits: Sequence[Fit]) -> torch.Tensor:
        with self.settings():
            return torch.cat([resize(*pair, self.device) for pair in zip(pictures, fits, strict=True)])

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Sets PyTorch's global options for a while. By default cuDNN rounds to TF32, which `exact` must not."""
        backends: Any = torch.backends
        cuda = self.device.type == "cuda"
        kinds = (backends.cudnn.conv, backends.cuda.matmul) if cuda else (backends.mkldnn.conv, backends.mkldnn.matmul)
        with _settings_lock, ExitStack() as undo, torch.inference_mode():
            coarse = [(kind, "fp32_precision", "ieee") for kind in kinds if kind.fp32_precision not in ("ieee", "none")]
            for owner, name, value in [(backends.cudnn, "benchmark", True), *coarse]:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            undo.callback(use_threads, torch.get_num_threads())
            use_threads(self._threads or torch.get_num_threads())
            yield


class TorchExecutable:
    """A graph as a torch.fx module, which a GPU replays as a CUDA graph."""

    def __init__(self, engine: TorchEngine, graph: Graph) -> None:
        graph = rewrite(graph, lambda x: x.inputs[0] if isinstance(x.op, ops.Gate) else x)
        graph = fold_constants(for_inference(graph, engine.parameters, keep=PRIMITIVES))
        self._engine, self._names, device, dtype = engine, input_names(graph), engine.device, engine.dtype
        # cuDNN has channels-last kernels for half precision; for true float32 it would transpose around each one.
        layout = torch.contiguous_format if device.type == "cuda" and dtype == torch.float32 else torch.channels_last
        module = lower(graph, self._names, device, dtype).to(memory_format=layout)  # type: ignore[call-overload]

        def checked(*inputs: torch.Tensor) -> list[torch.Tensor]:
            """The outputs, and then whether each input and each output is finite."""
            results = module(*(x.to(device, dtype, memory_format=layout) for x in inputs))
            outputs = [y.float().contiguous() for y in results]
            return [*outputs, torch.stack([tensor.isfinite().all().to(device) for tensor in (*inputs, *outputs)])]

        self._function: Function = Replayed(checked, device) if device.type == "cuda" else checked

    def __call__(self, inputs: Mapping[str, DeviceArray]) -> list[torch.Tensor]:
        given = (host_tensor(inputs[name], self._engine.device) for name in self._names)
        with self._engine.settings():
            *outputs, flags = self._function(*given)
        if not all(finite := flags.tolist()):
            raise NotFiniteError("output" if all(finite[: len(self._names)]) else "input")
        return outputs

    def profile(self, inputs: Mapping[str, Array]) -> list[Timing]:
        raise DusknetError("only the native engine has a profile")
