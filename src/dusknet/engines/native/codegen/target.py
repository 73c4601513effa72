"""The machine that kernels are generated for."""

import functools
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import llvmlite.binding as llvm

_CPUS = Path("/sys/devices/system/cpu")

LINE = 16
"""Floats in a cache line."""


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    lanes: int
    """Floats in a vector register."""
    registers: int
    cache: int = 512 * 1024 // 4
    """Floats in one core's level 2 cache."""
    int16: bool = False
    """Whether products may be computed in 16-bit integers."""
    adders: bool = False
    """Whether whole vectors can be added while both multipliers are busy."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def name(self) -> str:
        return {16: "AVX-512", 8: "AVX2", 4: "NEON" if self.is_arm else "128-bit"}[self.lanes]

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    def lanes_for(self, channels: int) -> int:
        """Thin maps take narrower vectors, which saves memory and loses no arithmetic."""
        return min(self.lanes, max(4, 1 << (channels - 1).bit_length()))


@functools.cache
def host() -> Target:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # LLVM cannot list them on every system; the CPU's name then implies them
        features = llvm.FeatureMap()
    target = Target(triple, cpu, features.flatten(), lanes=4, registers=16)
    with suppress(OSError, ValueError):
        kilobytes = int((_CPUS / "cpu0/cache/index2/size").read_text().strip().removesuffix("K"))
        target = target._replace(cache=min(max(kilobytes, 256), 2048) * 1024 // 4)
    if features.get("avx512f"):
        return target._replace(lanes=16, registers=32, adders=cpu == "znver5")
    if features.get("avx2"):
        return target._replace(lanes=8)
    return target._replace(registers=32) if target.is_arm else target


def with_int16(target: Target) -> Target:
    """Only where one instruction multiplies and adds pairs at the full width; else nothing would be gained."""
    return target._replace(int16=target.lanes > 4 and target.has("avx2" if target.lanes == 8 else "avx512bw"))


def narrowed_to_avx2(target: Target) -> Target:
    features = (f"-{f[1:]}" if f[1:].startswith(("avx512", "avx10")) else f for f in target.features.split(","))
    return target._replace(features=",".join(features), lanes=8, registers=16, adders=False)
