"""Makes the engine that a model's settings ask for. Only that engine is imported."""

from collections.abc import Mapping
from typing import get_args

from dusknet.engines.base import Engine, EngineName, Precision
from dusknet.errors import DusknetError, needing
from dusknet.graph.ops import Array
from dusknet.utils.cores import default_threads

_MOST_THREADS = 1024


def create_engine(
    name: EngineName, parameters: Mapping[str, Array], device: str, threads: int | None, precision: Precision
) -> Engine:
    for key, value, choices in (("engine", name, EngineName), ("precision", precision, Precision)):
        if value not in get_args(choices):
            raise DusknetError(f"{key} is {value}; use {' or '.join(get_args(choices))}")
    if threads is not None and not 1 <= threads <= _MOST_THREADS:
        raise DusknetError(f"threads is {threads}; it must be from 1 to {_MOST_THREADS}")
    if name == "torch":
        with needing("train"):
            from dusknet.engines.torch.engine import TorchEngine
        return TorchEngine(parameters, device, threads, precision)
    if device != "cpu":
        raise DusknetError(f"the native engine runs on the CPU; for {device}, choose the torch engine")
    from dusknet.engines.native.engine import NativeEngine

    return NativeEngine(parameters, threads or default_threads(), precision)
