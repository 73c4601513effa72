"""Direct convolution, as an implicit GEMM: 1x1, grouped, dilated, and whatever else Winograd's method does not suit.

for each strip of mr pixels:            A: the strip's windows, read in place (or quantized into scratch)
    for each panel of nr filters:       B: packed weights
        gemm over [window row][window column][channel], starting from the bias
        epilogue
"""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dusknet.engines.native.codegen import DType, Int, Ptr, loop, loops, per_line
from dusknet.engines.native.codegen.dsl import Position, at_most
from dusknet.engines.native.kernels import Access, Arguments, Bounds, Epilogue, EpilogueEmitter, Kernel, Layout
from dusknet.engines.native.kernels.base import divide, grid
from dusknet.engines.native.kernels.gemm.driver import Operands, RegisterTile, gemm
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel
from dusknet.engines.native.kernels.gemm.packing import CHANNEL, COLUMN, ROW, Packing, Panels
from dusknet.engines.native.kernels.gemm.quantization import QuantizedMicrokernel
from dusknet.engines.native.kernels.layout import ceil_div, round_up
from dusknet.graph.ops import Array, Window

_MOST_UNROLLED = 12
_SHORT_K = 16
"""A GEMM with no greater k is over before a prefetched cache line can arrive."""
_FEWEST_STRIPS = 6
"""With fewer strips, loading the present weights keeps memory busy, and prefetching the next would not help."""


@dataclass(frozen=True)
class Direct(Kernel):
    """A convolution of a source that is already padded. Bounds count pixels and panels. Only 1x1 can be quantized."""

    epilogue: Epilogue
    source: Layout
    rows: Window
    columns: Window
    microkernel: Microkernel
    groups: int
    l2_bytes: int

    @property
    def label(self) -> str:
        return f"direct {self.columns.size}x{self.rows.size} {self.microkernel.operand}".removesuffix(" float32")

    @property
    def panels(self) -> Panels:
        return Panels(self.epilogue.layout, self.microkernel.nr)

    @functools.cached_property
    def depth(self) -> int:
        """Input channels that a panel reads: those of every group that it has filters of."""
        per_group, panels = self.epilogue.layout.channels // self.groups, self.panels
        starts = (panels.start(panel) for panel in range(panels.number if self.groups > 1 else 1))
        touched = max(ceil_div(start % per_group + panels.nr, per_group) for start in starts)
        return min(touched, self.groups) * (self.source.channels // self.groups)

    @property
    def k(self) -> int:
        return self.rows.size * self.columns.size * self.depth

    @property
    def packing(self) -> Packing:
        return Packing(self.panels, (ROW, COLUMN, CHANNEL), self.k)

    @property
    def _panel_size(self) -> int:
        """Elements of packed weights in a panel."""
        return self.microkernel.packed_length(self.k) * self.microkernel.nr

    @property
    def _panel_bytes(self) -> int:
        return self._panel_size * self.microkernel.operand.itemsize

    @property
    def _packed_stride(self) -> int:
        """Elements from one quantized row of A to the next."""
        return round_up(self.microkernel.packed_length(self.k), per_line(self.microkernel.operand))

    @property
    def scratch(self) -> Sequence[tuple[int, DType]]:
        return [(self.microkernel.quantized * self.microkernel.mr * self._packed_stride, self.microkernel.operand)]

    def accesses(self) -> Sequence[Access | None]:
        if self.epilogue.layout.width < self.microkernel.mr:  # a band could be shorter than a strip
            return ()
        return [Access(self.source, self.rows._replace(before=0, after=0)), None, None, *self.epilogue.accesses()]

    def band(self, top: int, bottom: int) -> Bounds:
        return (top * self.epilogue.layout.width, bottom * self.epilogue.layout.width, 0, self.panels.number)

    def _first_input(self, first_filter: Position) -> Position:
        """The first of the `depth` channels that the panel with this first filter reads."""
        group = first_filter // (self.epilogue.layout.channels // self.groups)
        return at_most(group * (self.source.channels // self.groups), self.source.channels - self.depth)

    def pack_groups(self, weight: Array) -> Array:
        """Packs a grouped convolution's weights. A filter has zeros for the channels of the panel's other groups."""
        panels, (filters, per_group) = self.panels, weight.shape[:2]
        packed, starts = panels.split(weight), panels.split(np.arange(filters) // (filters // self.groups) * per_group)
        spread = np.zeros((panels.number, self.depth, *packed.shape[2:]), np.float32)
        for panel, inputs in enumerate(starts):
            channels = inputs - self._first_input(panels.start(panel)) + np.arange(per_group)[:, None]
            spread[panel, channels, :, :, np.arange(panels.nr)] = packed[panel].transpose(0, 3, 1, 2)
        return spread.transpose(0, *self.packing.order, 4)

    @property
    def n_blocks(self) -> int:
        """The fewest blocks of panels such that a block's weights stay in L2 while its pixels stream past."""
        return ceil_div(self.panels.number, max(1, self.l2_bytes // 3 // self._panel_bytes))

    @property
    def _b_outweighs_a(self) -> bool:
        source_bytes = self.epilogue.layout.pixels * self.source.channels * self.source.dtype.itemsize
        return self._panel_bytes * self.panels.number > source_bytes

    def tasks(self, count: int) -> list[Bounds]:
        pixels, mr = self.epilogue.layout.pixels, self.microkernel.mr
        filters = divide(self.panels.number, max(self.n_blocks, count // max(1, pixels // mr // 4)))
        # Pixels that do not fill a strip join the last task, which is thus never shorter than a strip.
        *others, (start, _) = divide(pixels // mr * mr, ceil_div(count, len(filters)), mr)
        positions = [*others, (start, pixels)]
        if self._b_outweighs_a:  # a thread takes neighbouring tasks, so threads share only the smaller operand
            return [(*p, *f) for f in filters for p in positions]
        return grid(positions, filters)

    def emit(self, arguments: Arguments) -> None:
        microkernel, panels, mr = self.microkernel, self.panels, self.microkernel.mr
        source, weights, biases = arguments.operand(), arguments.operand(microkernel.operand), arguments.operand()
        epilogue, (first, last) = EpilogueEmitter(self.epilogue, arguments), arguments.bounds[2:]
        for position in loop(arguments.first, arguments.last, mr):
            pixel = position.minimum(arguments.last - mr)  # the last strip overlaps the one before
            with epilogue.unless_masked(pixel, mr, panels.start(first), panels.start(last - 1) + panels.nr):
                a = self._a_rows(source, pixel, arguments)
                next_strip = self._window(source, pixel) + mr * self.source.stride
                for panel in loop(first, last):
                    channel, done = panels.start(panel), pixel // mr * (last - first) + (panel - first)
                    for row in range(mr if self.k > _SHORT_K else 0):
                        epilogue.prefetch(pixel + row, channel, panels.nr)
                    rows = [row + self._first_input(channel) for row in a] if self.groups > 1 else a
                    next_a = next_strip + (panel - first) * (4 * self.depth)
                    next_b = weights + (last * self._panel_size + done * (self.k * self._b_prefetch_stride))
                    b, bias = weights + panel * self._panel_size, biases + panel * panels.nr
                    for (row, column), total in self._convolve(rows, b, bias, next_a, next_b).items():
                        value = total if len(self.epilogue.terms) > 1 else total.before_store()
                        epilogue.store(value, pixel, channel + column, row)

    @property
    def _b_prefetch_stride(self) -> int:
        """Weights of the next task to prefetch for each k, so that a task's strips fetch as many as it has itself."""
        strips = ceil_div(self.epilogue.layout.pixels, self.microkernel.mr)
        return ceil_div(self.microkernel.nr, strips) if self._b_outweighs_a and strips >= _FEWEST_STRIPS else 0

    @property
    def _is_plain_gemm(self) -> bool:
        """Whether output pixel i reads source pixel i alone, as in a 1x1 convolution at stride 1."""
        return self.rows.size == self.columns.size == self.rows.stride == self.columns.stride == 1

    @property
    def evenly_spaced(self) -> bool:
        """Whether a strip's windows lie at equal distances, so that one address serves them all."""
        return self._is_plain_gemm or self.epilogue.layout.width % self.microkernel.mr == 0

    def _window(self, source: Ptr, pixel: Int) -> Ptr:
        """The input address of an output pixel's window."""
        layout = self.epilogue.layout
        if self._is_plain_gemm:
            return source + pixel * self.source.stride
        sample, y = layout.locate(pixel // layout.width)
        return source + self.source.offset(sample, y * self.rows.stride, pixel % layout.width * self.columns.stride)

    def _a_rows(self, source: Ptr, pixel: Int, arguments: Arguments) -> list[Ptr]:
        """The address of each of a strip's mr windows: in the source, or in scratch once they are quantized."""
        microkernel, rows = self.microkernel, range(self.microkernel.mr)
        if isinstance(microkernel, QuantizedMicrokernel):
            (packed,), stride = arguments.scratch_arrays(self.scratch), self._packed_stride
            microkernel.pack_a(len(rows), self.k, lambda row: self._window(source, pixel + row), packed, stride)
            return [packed + row * stride for row in rows]
        if self.evenly_spaced:
            first = self._window(source, pixel)
            return [first + row * self.columns.stride * self.source.stride for row in rows]
        return [self._window(source, pixel + row) for row in rows]

    def _convolve(self, a: list[Ptr], b: Ptr, bias: Ptr, next_a: Ptr, next_b: Ptr) -> RegisterTile:
        """One strip by one panel. Meanwhile it prefetches some of the next strip and of the next task's weights."""
        depth, size, fetched = self.depth, self.columns.size, self._b_prefetch_stride
        across = self.columns.dilation * self.source.stride
        down = self.rows.dilation * self.source.width * self.source.stride
        run = 8 if depth > _SHORT_K else 4  # unrolled whole, a short k would spill registers
        channels = depth if depth <= _MOST_UNROLLED and depth % 4 else math.gcd(depth, run)
        # A source of few channels has too few for a loop, so a whole row of the window is unrolled.
        columns = size if size * depth <= _MOST_UNROLLED and channels == depth else 1

        def taps() -> Iterator[Operands]:
            for i, j in loops(self.rows.size, size // columns):
                k = (i * size + j) * depth
                prefetches = [(next_b + k * fetched, fetched), (next_a, 4 if size == 1 and depth >= 32 else 0)]
                yield Operands([row + (i * down + j * across) for row in a], b + k * self.microkernel.nr, prefetches)

        unrolled = [column * across + channel for column in range(columns) for channel in range(channels)]
        return gemm(self.microkernel, taps(), columns * depth, unrolled, bias=bias)
