"""The GEMM driver: the k loop around a microkernel. Direct, Winograd and weight-gradient kernels all call it.

It is a batch-reduce GEMM, C = sum of A[i] B[i], for one register tile. The batch is a convolution's window taps, the
Winograd points that share a sum, or the rows of a gradient.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dusknet.engines.native.codegen import F32, Bool, Index, Ptr, Var, Vec, loop, when
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel

RegisterTile = dict[tuple[int, int], Vec]
"""Float32 results by their row and their first column."""


class Operands(NamedTuple):
    """One pair of the batch."""

    a: Sequence[Ptr]
    """The address of each of A's mr rows."""
    b: Ptr
    prefetches: Sequence[tuple[Ptr, int]] = ()
    """What later GEMMs will read, as streams to prefetch meanwhile: each one's start, and its elements for each k."""


def gemm(
    microkernel: Microkernel,
    batch: Iterable[Operands],
    k: Index,
    unrolled: Sequence[int] = (0,),
    strides: tuple[int, int] | None = None,
    bias: Ptr | None = None,
) -> RegisterTile:
    """Emits one register tile's GEMM. `batch` may be a generated loop, but a quantized microkernel takes a single pair.

    `unrolled` has the offset in A of each k within one turn of the loop. `strides` are A's and B's along k; by default
    both are packed. `bias` has a value for each column.
    """
    lanes, (a_stride, b_stride) = microkernel.lanes, strides or (1, microkernel.nr)
    quantized, columns = microkernel.quantized, range(0, microkernel.nr, lanes)
    zero = Vec.full(0, lanes, microkernel.accumulator)
    initial = {n: zero if bias is None or quantized else (bias + n).load(lanes) for n in columns}
    accumulators = {(m, n): Var(initial[n]) for m, n in itertools.product(range(microkernel.mr), columns)}
    for a, b, prefetches in batch:
        for start in loop(0, k, len(unrolled)):
            rows, panel = [row + start * a_stride for row in a], b + start * b_stride
            for step in range(0, len(unrolled), microkernel.k_step):
                _update(microkernel, accumulators, [row + unrolled[step] for row in rows], panel + step * b_stride)
            for stream, stride in prefetches:
                (stream + start * stride).prefetch(len(unrolled) * stride)
    tile = {cell: total.value for cell, total in accumulators.items()}
    if quantized:
        for (m, n), total in tile.items():
            a_scale, b_scale = (a[m] + k).view(F32), (b + k * b_stride).view(F32) + n
            value = total.cast(F32) * b_scale.load(lanes) * a_scale.broadcast(lanes)
            tile[m, n] = value if bias is None else value + (bias + n).load(lanes)
    return tile


def _update(microkernel: Microkernel, accumulators: dict[tuple[int, int], Var[Vec]], a: Sequence[Ptr], b: Ptr) -> None:
    """The inner loop's body for one k step: the outer product of a column of A and a row of B."""
    lanes, k_step, a_vectors, b_vectors = microkernel.lanes, microkernel.k_step, dict[int, Vec](), dict[int, Vec]()
    # The shorter side of the register tile stays in registers, while the longer one streams past.
    for m, n in sorted(accumulators, key=lambda cell: cell[microkernel.mr < microkernel.vectors]):
        if n not in b_vectors:
            b_vectors[n] = (b + n * k_step).load(lanes * k_step)
        if m not in a_vectors:  # the values of one k step fill a lane
            a_vectors[m] = a[m].view(microkernel.accumulator).broadcast(lanes).bitcast(microkernel.operand)
        accumulators[m, n].value = microkernel.multiply_add(a_vectors[m], b_vectors[n], accumulators[m, n].value)


def store(tile: RegisterTile, c: Ptr, stride: int, accumulate: Bool | None = None) -> None:
    """Stores a register tile in C, whose rows are `stride` apart. If `accumulate` holds, it adds to what is there."""
    totals = {m * stride + n: Var(value) for (m, n), value in tile.items()}
    if accumulate is not None:
        with when(accumulate):
            for offset, total in totals.items():
                total.value += (c + offset).load(total.value.lanes)
    for offset, total in totals.items():
        (c + offset).store(total.value.before_store())
