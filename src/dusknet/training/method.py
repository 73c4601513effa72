"""The engine and the arithmetic that a run trains with."""

import importlib.util
import shutil
import sysconfig
from pathlib import Path
from typing import Literal, NamedTuple

import torch

from dusknet.engines.base import EngineName, Precision
from dusknet.engines.native.instruction_sets import host
from dusknet.errors import DusknetError
from dusknet.training.accelerated import native_training_is_faster
from dusknet.training.tasks.base import Task


class Method(NamedTuple):
    engine: EngineName
    half: torch.dtype | None = None
    """The 16-bit type for autocast, if any."""
    compiled: bool = False

    def __str__(self) -> str:
        words = ["native kernels" if self.engine == "native" else "PyTorch", *["compiled"] * self.compiled]
        return ", ".join([*words, str(self.half or torch.float32).removeprefix("torch.")])

    @classmethod
    def choose(
        cls, task: Task, device: torch.device, engine: EngineName | Literal["auto"], precision: Precision
    ) -> "Method":
        fast, recurrent = precision == "fast", bool(task.architecture.build().states)
        if engine == "native":
            if device.type != "cpu" or recurrent:
                raise DusknetError("the native engine trains on a CPU, and not recurrent networks; use --engine torch")
            return cls("native")
        if device.type == "cuda":
            half = torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
            return (
                cls("torch", half, _can_compile() and task.has_fixed_size and not recurrent) if fast else cls("torch")
            )
        if device.type != "cpu":
            return cls("torch")
        # Vector bfloat16 at most halves the arithmetic, as Winograd does already; matrix units go further.
        features = host().features.split(",")
        if engine == "auto" and not (fast and "+amx-bf16" in features) and native_training_is_faster(task):
            return cls("native")
        return cls("torch", torch.bfloat16 if fast and "+avx512bf16" in features else None)


def _can_compile() -> bool:
    """Whether torch.compile can work on a GPU: Triton builds its launcher with a C compiler and Python's headers."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    return bool(has_headers and importlib.util.find_spec("triton") and shutil.which("gcc"))
