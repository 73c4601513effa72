"""A 1x1 convolution of one group, by one of the scaled kinds of product."""

from dataclasses import dataclass

from dusknet.engines.native.codegen.control_flow import loop
from dusknet.engines.native.codegen.dsl import Int, Ptr, Vec
from dusknet.engines.native.codegen.target import LINE
from dusknet.engines.native.kernels.base import Arguments, round_up
from dusknet.engines.native.kernels.epilogue import EpilogueEmitter
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.gemm.packing import Packing
from dusknet.engines.native.kernels.gemm.quantization import Rows, Scaled
from dusknet.engines.native.kernels.winograd.filters import Filters
from dusknet.engines.native.kernels.winograd.transforms import Scheme
from dusknet.graph.ops import Window

_RUN = 4
"""Steps in a turn of the loop."""


@dataclass(frozen=True)
class ScaledDirect(Direct):
    scaled: Scaled

    @property
    def label(self) -> str:
        return f"direct 1x1 {self.scaled.label}"

    @property
    def filters(self) -> Filters:
        single, blocks = Scheme(1, Window(1)), self.blocks
        return Filters(single, single, blocks.number, self.depth, blocks.width, blocks.layout.lanes, self.scaled)

    @property
    def packing(self) -> Packing:
        return super().packing._replace(depth=self.depth)

    @property
    def panel(self) -> int:
        return self.filters.panel

    @property
    def _row(self) -> int:
        """Floats from one prepared row to the next."""
        return round_up(self.scaled.places(self.depth), LINE)

    @property
    def scratch(self) -> int:
        return self.tile.rows * self._row

    @property
    def _product_cycles(self) -> float:
        return self.scaled.share * self.depth * self.tile.cycles + self.tile.rows * self.tile.vectors

    @property
    def cycles(self) -> float:
        rows = self.output.layout.pixels * self._fewest_slices  # each slice of filters prepares them again
        return super().cycles + rows * self.scaled.row_cycles(self.source.vectors)

    def emit(self, call: Arguments) -> None:
        source, weights, biases = call.operands(3)
        writer, blocks, lanes = EpilogueEmitter(self.output, call), self.blocks, self.output.layout.lanes
        steps, rows = self.scaled.steps(self.depth), [call.scratch + r * self._row for r in range(self.tile.rows)]
        for pixel in self._strips(call, writer):
            self._prepare(source, pixel, call.scratch)
            corner = self._corner(source, pixel)
            for block in loop(call.first_channel, call.last_channel):
                sums = self.scaled.sums(self.tile.rows, [Vec.full(0, lanes)] * self.tile.vectors)
                panel, channel = weights + block * self.panel, blocks.start(block)
                ahead = self._ahead(call, corner, weights, pixel, block)
                for row in range(self.tile.rows):
                    writer.prefetch_for_write(pixel + row, channel, blocks.width)
                for k in loop(0, steps, _RUN):
                    sums.add_products([row + k for row in rows], range(_RUN), panel + k * blocks.width)
                    (ahead.weights + k * self._fetched_weights).prefetch(_RUN * self._fetched_weights)
                    (ahead.inputs + k * (4 * self.depth // steps)).prefetch(4 * _RUN * self.depth // steps)
                sums.unscale([row + steps for row in rows], panel + steps * blocks.width)
                for row, vector, total in sums:
                    bias = (biases + (block * blocks.width + vector * lanes)).load(lanes)
                    writer.write(total + bias, pixel, channel + vector * lanes, row)

    def _prepare(self, source: Ptr, pixel: Int, room: Ptr) -> None:
        sizes = self.tile.rows, self.depth, self.source.lanes
        self.scaled.prepare_rows(Rows(*sizes, lambda row: self._corner(source, pixel + row), room, self._row))
