"""The table of instruction sets: which vectors and which GEMM microkernels a processor gets, by its features.

To add one, give it a row above any that its processors also match. New arithmetic also needs a file in kernels/gemm/.
"""

import functools
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

from dusknet.engines.base import Precision
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.gemm.int16 import Int16
from dusknet.engines.native.kernels.gemm.microkernel import Float32, Microkernel

_L2_SIZE = Path("/sys/devices/system/cpu/cpu0/cache/index2/size")


class InstructionSet(NamedTuple):
    architectures: tuple[str, ...]
    """The beginnings of the target triples that it is for."""
    features: tuple[str, ...]
    """The features that it needs, in LLVM's spelling."""
    lanes: int
    registers: int
    microkernels: tuple[type[Microkernel], ...]


INSTRUCTION_SETS = {
    "AVX-512": InstructionSet(("x86_64",), ("avx512f", "avx512bw"), 16, 32, (Float32, Int16)),
    "AVX2": InstructionSet(("x86_64",), ("avx2",), 8, 16, (Float32, Int16)),
    "NEON": InstructionSet(("aarch64", "arm64"), (), 4, 32, (Float32,)),
    "128-bit": InstructionSet(("",), (), 4, 16, (Float32,)),
}
"""A processor gets the first row that it can run."""


def target_for(triple: str, cpu: str, features: str) -> Target:
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    return next(
        Target(triple, cpu, features, name, isa.lanes, isa.registers)
        for name, isa in INSTRUCTION_SETS.items()
        if triple.startswith(isa.architectures) and present.issuperset(isa.features)
    )


@functools.cache
def host() -> Target:
    """The processor that this process runs on."""
    features = ""
    with suppress(RuntimeError):  # LLVM cannot list them on every system; x86 then gets the last row
        features = llvm.get_host_cpu_features().flatten()
    target = target_for(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
    with suppress(OSError, ValueError):
        kilobytes = int(_L2_SIZE.read_text().strip().removesuffix("K"))
        target = target._replace(l2_bytes=1024 * min(max(kilobytes, 256), 2048))
    return target


def microkernels(target: Target, precision: Precision) -> list[type[Microkernel]]:
    """The kinds of microkernel that the target has and the precision allows."""
    return [kind for kind in INSTRUCTION_SETS[target.isa].microkernels if precision in kind.precisions]
