"""Fetches the cache lines that Winograd's results will go to, while the products keep the processor busy.

The output transform does little arithmetic for each line, so on its own it would mostly wait for memory.
A tile has at least as many sums as pixels, so the product for one sum fetches one pixel of each tile.
"""

from dusknet.engines.native.codegen.control_flow import loop, when
from dusknet.engines.native.codegen.dsl import Int, Ptr
from dusknet.engines.native.kernels.base import Arguments
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.engines.native.kernels.winograd.blocking import WinogradLayout
from dusknet.engines.native.kernels.winograd.gemm_table import Stop


class Scout:
    def __init__(self, kernel: WinogradLayout, call: Arguments, writer: EpilogueEmitter, room: Ptr) -> None:
        self._kernel, self._writer, self._corners = kernel, writer, room
        for tile in loop(call.last - call.first):
            sample, y, x = kernel.tiling.corner(call.first + tile)
            (room + tile).store_int(kernel.output.layout.pixel(sample, y // kernel.pooling, x // kernel.pooling))

    def fetch(self, block: Int, chunk: Int, stop: Stop[Int], tiles: int) -> None:
        """One pixel of each of a strip's tiles, but only during a block's last chunk."""
        blocks = self._kernel.blocks
        with when((stop.pixel >= 0) & (chunk >= self._kernel.chunks - 1)):
            for tile in range(tiles):
                corner = (self._corners + stop.first_tile + tile).load_int()
                self._writer.prefetch_for_write(corner + stop.pixel, blocks.start(block), blocks.width)
