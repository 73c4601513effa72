"""The cache blocking of a Winograd convolution, and the layout of its buffers.

At each point the sum over channels is a GEMM with m = tiles, k = channels and n = filters. Tiles go through in blocks
of mc, channels in blocks of kc, and filters in panels of nr:

    A, transformed inputs     [block of channels][point][mc][kc]
    B, transformed filters    [point][kc][nr]                       if stored: for each panel and block of channels
    C, sums                   [sum][mc][nr]

Points lie an odd number of cache lines apart, or they would all fall into a few of the cache's sets.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from dusknet.engines.native.codegen import F32, I32, DType, odd_lines, per_line
from dusknet.engines.native.kernels import Bounds, Epilogue, Kernel, Layout, ceil_div, divide, grid
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel
from dusknet.engines.native.kernels.gemm.packing import CHANNEL, COLUMN, ROW, Packing, Panels
from dusknet.engines.native.kernels.winograd.filters import FilterTransform
from dusknet.engines.native.kernels.winograd.tiling import Tiling
from dusknet.engines.native.kernels.winograd.transforms import Transform

Part = Literal["fused", "inputs", "gemm"]


@dataclass(frozen=True)
class WinogradBlocking(Kernel):
    """A Winograd convolution's blocks and buffers. Bounds count tiles and panels; in the part "inputs", channels."""

    epilogue: Epilogue
    source: Layout
    rows: Transform
    columns: Transform
    microkernel: Microkernel
    """A quantized one needs stored filters, and a kc that divides the channels."""
    mc: int
    kc: int
    stores_filters: bool
    """Whether filters are transformed once, or again for each block of tiles, which takes a fraction of the memory."""
    part: Part = "fused"
    """Few tiles cannot occupy every thread. Then the part "inputs" transforms them, and "gemm" shares out panels."""
    pooling: int = 1
    """The side of a max pool that is fused into the output transform. Tiles must hold whole windows of it."""

    @property
    def label(self) -> str:
        name = f"winograd {self.columns.outputs}x{self.rows.outputs}"
        if self.part == "inputs":
            return f"{name} inputs"
        return f"{name} {self.microkernel.operand}".removesuffix(" float32") + " and maxpool" * (self.pooling > 1)

    @functools.cached_property
    def panels(self) -> Panels:
        return Panels(self.epilogue.layout, self.microkernel.nr)

    @functools.cached_property
    def tiling(self) -> Tiling:
        layout = self.epilogue.layout
        results = layout._replace(height=layout.height * self.pooling, width=layout.width * self.pooling)
        plain = Tiling(results, self.rows, self.columns)
        return plain._replace(trimmed=self.rows.shrinks and self.columns.shrinks and min(plain.down, plain.across) > 1)

    @functools.cached_property
    def points(self) -> int:
        return self.tiling.points

    @property
    def sums(self) -> int:
        return self.rows.sums * self.columns.sums

    @functools.cached_property
    def m_blocks(self) -> int:
        return ceil_div(self.tiling.tiles, self.mc)

    @functools.cached_property
    def k_blocks(self) -> int:
        return ceil_div(self.source.channels, self.kc)

    @property
    def packing(self) -> Packing:
        taps = self.rows.window.size * self.columns.window.size
        return Packing(self.panels, (CHANNEL, ROW, COLUMN), self.k_blocks * self.kc * taps)

    @functools.cached_property
    def filters(self) -> FilterTransform:
        microkernel = replace(self.microkernel, mr=0)  # B is the same for every mr, so layers can share the code
        return FilterTransform(self.rows, self.columns, microkernel, self.kc, self.panels.number * self.k_blocks)

    @property
    def a_stride(self) -> int:
        """Elements of A from one tile to the next."""
        return self.microkernel.packed_length(self.kc)

    @functools.cached_property
    def a_point_stride(self) -> int:
        return odd_lines(self.mc * self.a_stride, self.microkernel.operand)

    @property
    def a_size(self) -> int:
        """Elements of A for one block of tiles."""
        return self.k_blocks * self.points * self.a_point_stride

    @property
    def shared_a_size(self) -> int:
        """Elements of A that the part "inputs" hands to the part "gemm"."""
        return 0 if self.part == "fused" else self.m_blocks * self.a_size

    @property
    def b_point_stride(self) -> int:
        return self.filters.panel_size if self.stores_filters else odd_lines(self.filters.panel_size)

    @property
    def c_sum_stride(self) -> int:
        return odd_lines(self.mc * self.microkernel.nr)

    @property
    def weights_size(self) -> int:
        """Elements that are kept for one panel and one block of channels: transformed filters, or else their taps."""
        return self.filters.points * self.filters.panel_size if self.stores_filters else self.filters.source_size

    @functools.cached_property
    def prefetch_per_point(self) -> int:
        """Elements of the upcoming weights to prefetch during one point's GEMM."""
        return self.weights_size // (self.filters.points if self.stores_filters else self.points)

    @functools.cached_property
    def prefetch_stride(self) -> int:
        """Elements of the upcoming weights to prefetch for each k: enough even for the point with the fewest strips."""
        fewest = min(self.mc, *(len(tiles) for *_, tiles in self.tiling.runs))
        return ceil_div(self.prefetch_per_point, ceil_div(fewest, self.microkernel.mr) * self.kc)

    @property
    def scratch(self) -> Sequence[tuple[int, DType]]:
        b_size = 0 if self.stores_filters else self.filters.points * self.b_point_stride
        return (
            (self.points * per_line(), F32),  # a half-transformed tile
            (odd_lines(self.mc, I32), I32),  # each tile's first output pixel
            (self.sums * self.c_sum_stride, F32),  # C
            (b_size, F32),  # B
            (self.microkernel.quantized * self.points * odd_lines(self.kc), F32),  # a tile of A
            (self.a_size if self.part == "fused" else 0, self.microkernel.operand),  # A
        )

    def tasks(self, count: int) -> list[Bounds]:
        tiles = self.tiling.tiles
        if self.part == "inputs":
            unit = self.kc if self.microkernel.quantized else per_line()
            return grid(positions := divide(tiles, count), divide(self.source.padded, count // len(positions), unit))
        blocks = [(first, min(first + self.mc, tiles)) for first in range(0, tiles, self.mc)]
        return grid(blocks, divide(self.panels.number, 1 if self.part == "fused" else 4 * count))
