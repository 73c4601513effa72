"""Fetches the cache lines that Winograd's results will go to, while the products keep the processor busy.

The output transform does little arithmetic for each line, so on its own it would mostly wait for memory.
A tile has at least as many sums as pixels, so the product for one sum fetches one pixel of each tile.
"""

from dusknet.engines.native.dsl import Int, Ptr, loop, when
from dusknet.engines.native.kernels.base import Call
from dusknet.engines.native.kernels.winograd_layout import WinogradLayout
from dusknet.engines.native.kernels.writer import Writer


class Scout:
    def __init__(self, kernel: WinogradLayout, call: Call, writer: Writer, room: Ptr) -> None:
        self._kernel, self._writer, self._corners = kernel, writer, room
        for tile in loop(call.last - call.first):
            sample, y, x = kernel.tiling.corner(call.first + tile)
            (room + tile).store_int(kernel.output.layout.pixel(sample, y // kernel.pooling, x // kernel.pooling))

    def fetch(self, block: Int, chunk: Int, i: Int, j: Int, first: Int, count: int) -> None:
        """Pixel (i, j) of some of the group's tiles, but only during a block's last chunk."""
        kernel = self._kernel
        height, width = (scheme.outputs // kernel.pooling for scheme in (kernel.rows, kernel.columns))
        with when((i < height) & (j < width) & (chunk >= kernel.chunks - 1)):
            for tile in range(count):
                pixel = (self._corners + (first + tile)).load_int() + (i * kernel.output.layout.width + j)
                self._writer.claim(pixel, kernel.blocks.start(block), kernel.blocks.width)
