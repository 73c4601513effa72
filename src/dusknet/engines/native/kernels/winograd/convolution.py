"""The loop nest of a Winograd convolution. One call takes a block of mc tiles:

input transform of each tile                            -> A
for each panel of nr filters:
    for each block of kc channels:
        filter transform, unless it is stored           -> B
        for each point and strip of mr tiles: gemm      -> C
    output transform, bias and epilogue of each tile
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

from dusknet.engines.native.codegen import Index, Int, Ptr, Vec, loop, odd_lines, until, when
from dusknet.engines.native.kernels import Arguments, EpilogueEmitter
from dusknet.engines.native.kernels.gemm.driver import Operands, gemm, store
from dusknet.engines.native.kernels.gemm.quantization import QuantizedMicrokernel
from dusknet.engines.native.kernels.winograd.blocking import WinogradBlocking
from dusknet.engines.native.kernels.winograd.gemm_table import Entry, GemmTable
from dusknet.engines.native.kernels.winograd.tiling import InputTransform
from dusknet.engines.native.kernels.winograd.transforms import matvec


class Winograd(WinogradBlocking):
    def emit(self, arguments: Arguments) -> None:
        operand, (first, last, first_panel, last_panel) = self.microkernel.operand, arguments.bounds
        source, weights, (biases, zeros) = arguments.operand(), arguments.operand(operand), arguments.operands(2)
        shared_a, epilogue = arguments.operand(operand), EpilogueEmitter(self.epilogue, arguments)
        half, origins, c, b, floats, a = arguments.scratch_arrays(self.scratch)
        transform = InputTransform(self.tiling, self.source, source, zeros, half, self.kc, self.a_point_stride)
        if self.part == "inputs":
            for tile in loop(first, last):
                row = shared_a + (tile // self.mc * self.a_size + tile % self.mc * self.a_stride)
                self._pack_a(transform, floats, tile, arguments.first_channel, arguments.last_channel, row)
            return
        if self.part == "gemm":
            a = shared_a + first // self.mc * self.a_size
        else:
            for tile in loop(first, last):
                self._pack_a(transform, floats, tile, 0, self.source.padded, a + (tile - first) * self.a_stride)

        for tile in loop(last - first):
            sample, y, x = self.tiling.origin(first + tile)
            origins[tile] = self.epilogue.layout.pixel(sample, y // self.pooling, x // self.pooling)
        table = GemmTable(self, first)
        for panel in loop(first_panel, last_panel):
            for k_block in loop(self.k_blocks):
                kept = weights + (panel * self.k_blocks + k_block) * self.weights_size
                if not self.stores_filters:
                    self.filters.emit_block(kept, b, self.b_point_stride)
                for mr in table.strips():
                    with when((table.entry.pixel >= 0) & (k_block >= self.k_blocks - 1)):
                        self._prefetch_output(table.entry, mr, epilogue, origins, panel)
                    self._multiply(table, mr, k_block, a, kept if self.stores_filters else b, c, kept)
            for tile in loop(first, last):
                self._finish_tile(c + (tile - first) * self.microkernel.nr, half, biases, epilogue, tile, panel)

    def _pack_a(self, transform: InputTransform, floats: Ptr, tile: Int, first: Index, last: Index, row: Ptr) -> None:
        """Transforms a tile's channels from `first` to `last` into its row of A; if quantized, by way of `floats`."""
        if not isinstance(self.microkernel, QuantizedMicrokernel):
            transform(tile, first, last, row)
            return
        stride = odd_lines(self.kc)
        for channel in loop(first, last, self.kc):
            transform._replace(source=transform.source + channel, point_stride=stride)(tile, 0, self.kc, floats)
            packed = row + channel // self.kc * (self.points * self.a_point_stride)
            self.microkernel.pack_a(self.points, self.kc, lambda i: floats + i * stride, packed, self.a_point_stride)

    def _prefetch_output(self, entry: Entry[Int], mr: int, epilogue: EpilogueEmitter, origins: Ptr, panel: Int) -> None:
        """Prefetches one output pixel of each of a strip's tiles, or the output transform would wait for memory."""
        for tile in range(mr):
            epilogue.prefetch(origins[entry.first_tile + tile] + entry.pixel, self.panels.start(panel), self.panels.nr)

    def _multiply(self, table: GemmTable, mr: int, k_block: Int, a: Ptr, b: Ptr, c: Ptr, weights: Ptr) -> None:
        """The GEMM of one strip of tiles, over one block of channels. It advances the table."""
        channels, first, a = self.source.channels, table.entry, a + k_block * (self.points * self.a_point_stride)
        # The points of one sum add up in registers, unless each has a quantization scale of its own.
        batched = self.sums < self.points and not self.microkernel.quantized

        def points() -> Iterator[Operands]:
            for _ in until(lambda: table.entry.earlier < 1) if batched else range(1):
                entry = table.entry
                strip, panel = (a + entry.a).opaque(), (b + entry.b).opaque()
                next_weights, next_a = (weights + entry.next_weights).opaque(), (a + entry.next_a).opaque()
                prefetches = (next_weights, self.prefetch_stride), (next_a, mr)
                yield Operands([strip + row * self.a_stride for row in range(mr)], panel, prefetches)
                table.advance()

        k = (channels - k_block * self.kc).minimum(self.kc) if channels % self.kc else self.kc
        destination, unroll = (c + first.c).opaque(), math.gcd(self.kc, channels, 4 * self.microkernel.k_step)
        accumulate = k_block > 0 if batched or self.sums == self.points else (k_block > 0) | (first.earlier > 0)
        tile = gemm(replace(self.microkernel, mr=mr), points(), k, range(unroll))
        store(tile, destination, self.panels.nr, accumulate)

    def _finish_tile(self, c: Ptr, half: Ptr, biases: Ptr, epilogue: EpilogueEmitter, tile: Int, panel: Int) -> None:
        """The output transform, AT c A, of one tile and one panel; then the bias, the max pool and the epilogue."""
        tiling, pooling, layout, rows, columns = self.tiling, self.pooling, self.tiling.result, self.rows, self.columns
        lanes, always_real = layout.lanes, columns.last(layout.width).outputs // pooling
        sample, y, x = tiling.origin(tile)
        for vector in loop(0, self.panels.nr, lanes):
            for transform in tiling.transforms(rows, y, layout.height):
                for j in loop(tiling.sums(columns, x, layout.width)):
                    start = (c + (j * self.c_sum_stride + vector)).opaque()
                    column = start.load_many(transform.sums, columns.sums * self.c_sum_stride, lanes)
                    (half + j * (rows.outputs * lanes)).store_many(matvec(transform.output_matrix, column), lanes)
            bias = (biases + (panel * self.panels.nr + vector)).load(lanes)
            channel = self.panels.start(panel) + vector
            for transform in tiling.transforms(columns, x, layout.width):
                for i in loop(0, (layout.height - y).minimum(rows.outputs), pooling):
                    starts = (half + (i + row) * lanes for row in range(pooling))
                    halves = (start.load_many(transform.sums, rows.outputs * lanes, lanes) for start in starts)
                    values = _max_pooled([list(matvec(transform.output_matrix, row, bias)) for row in halves])
                    pixel = x // pooling + self.epilogue.layout.pixel(sample, (y + i) // pooling, 0)
                    for step in range(always_real):
                        epilogue.store(values[step], pixel, channel, step)
                    with when(x + (columns.outputs - 1) < layout.width):
                        for step in range(always_real, len(values)):
                            epilogue.store(values[step], pixel, channel, step)


def _max_pooled(rows: list[list[Vec]]) -> list[Vec]:
    """The largest value of each square window, whose side is the number of rows."""
    side = len(rows)
    windows = ([value for row in rows for value in row[x : x + side]] for x in range(0, len(rows[0]), side))
    return [functools.reduce(Vec.strict_maximum, window) for window in windows]
