"""The record that describes a GEMM microkernel, and the float32 one that every processor has.

A microkernel holds an mr x nr register tile of C in accumulators. At each k it broadcasts one value from each of A's mr
rows, and multiplies it by nr contiguous values of B. In a convolution, A's rows are pixels and B's columns are filters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

from dusknet.engines.native.codegen import F32, DType, Vec
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels import Layout

_MOST_ADDRESSES = 12
"""Rows of A that can each have their address in an integer register."""


@dataclass(frozen=True)
class Microkernel:
    """A subclass is one kind of arithmetic, and an instance is that kind with one register tile."""

    mr: int
    nr: int
    lanes: int
    """Lanes in an accumulator. nr is a multiple of it."""

    operand: ClassVar[DType]
    """The type of A and B."""
    accumulator: ClassVar[DType]
    precisions: ClassVar[tuple[str, ...]]
    """The values of a model's `precision` that allow it."""
    quantized: ClassVar[bool] = False
    k_step: ClassVar[int] = 1
    """Values along k that one instruction consumes: 2 for int16."""
    spare_registers: ClassVar[int] = 0
    """Vector registers that `multiply_add` needs for itself."""
    cost: ClassVar[float] = 1
    """Its time for each k, relative to float32's."""

    def multiply_add(self, a: Vec, b: Vec, total: Vec) -> Vec:
        """One instruction's worth: adds `k_step` products to each lane of an accumulator."""
        raise NotImplementedError

    @classmethod
    def packed_length(cls, k: int) -> int:
        """Elements that a packed row of A, or a packed column of B, takes for k values."""
        return k

    @classmethod
    def suits(cls, source: Layout, result: Layout, target: Target) -> bool:
        """Whether it can multiply the channels of `source` into those of `result`."""
        return True

    @property
    def vectors(self) -> int:
        """Accumulators in a row of the register tile."""
        return self.nr // self.lanes

    @classmethod
    def register_tiles(cls, target: Target, m: int, result: Layout, row_length: int = 0) -> Iterator[Self]:
        """The register tiles worth trying for m rows by the result's channels: the three tallest of each width.

        Those whose mr divides `row_length` are added, since their rows share one address.
        """
        registers = target.registers - cls.spare_registers
        for vectors in range(1, min(result.vectors, 4 if m > 2 else 8) + 1):
            heights = range(min(m, 14, registers // 2, 24 // vectors), 0, -1)
            # Beside the accumulators, registers hold the shorter of a column of A and a row of B, and one of the other.
            fitting = [mr for mr in heights if mr * vectors + min(mr, vectors) + 1 <= registers]
            tallest = [mr for mr in fitting if mr <= _MOST_ADDRESSES][:3]
            worthwhile = (mr for mr in fitting if mr in tallest or (row_length and row_length % mr == 0))
            yield from (cls(mr, vectors * result.lanes, result.lanes) for mr in worthwhile)


class Float32(Microkernel):
    """Fused multiply-adds, at any vector width."""

    operand = accumulator = F32
    precisions = ("exact", "fast")

    def multiply_add(self, a: Vec, b: Vec, total: Vec) -> Vec:
        return a * b + total
