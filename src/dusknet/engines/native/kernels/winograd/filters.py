"""Filters at the points of a Winograd scheme."""

from dataclasses import dataclass

from dusknet.engines.native.codegen.control_flow import loop
from dusknet.engines.native.codegen.dsl import Ptr
from dusknet.engines.native.kernels.base import Arguments, Bounds, Kernel, divide, grid, task_count
from dusknet.engines.native.kernels.gemm.quantization import Scaled
from dusknet.engines.native.kernels.winograd.tiling import odd_lines
from dusknet.engines.native.kernels.winograd.transforms import Scheme, transform


@dataclass(frozen=True)
class Filters(Kernel):
    """From pieces of [channel][row][column][filter] to pieces of [point][channel][filter]. Parts count pieces."""

    rows: Scheme
    columns: Scheme
    pieces: int
    channels: int
    width: int
    lanes: int
    scaled: Scaled | None

    @property
    def points(self) -> int:
        return self.rows.filters * self.columns.filters

    @property
    def taps(self) -> int:
        """Floats of a piece before."""
        return self.channels * self.rows.window.size * self.columns.window.size * self.width

    @property
    def panel(self) -> int:
        """Floats of one point of a piece after."""
        return (self.scaled.places(self.channels) if self.scaled else self.channels) * self.width

    @property
    def floats(self) -> int:
        return self.pieces * self.points * self.panel

    @property
    def scratch(self) -> int:
        return self.points * self._unscaled_stride if self.scaled else 0

    @property
    def _unscaled_stride(self) -> int:
        return odd_lines(self.channels * self.width)

    def parts(self, threads: int) -> list[Bounds]:
        return grid(divide(self.pieces, task_count(self.floats, threads)), [(0, 0)])

    def emit(self, call: Arguments) -> None:
        packed, stored = call.operands(2)
        for piece in loop(call.first, call.last):
            taps, panels = packed + piece * self.taps, stored + piece * (self.points * self.panel)
            if not self.scaled:
                self.transform(taps, panels, self.panel)
                continue
            self.transform(taps, call.scratch, self._unscaled_stride)
            for point in loop(self.points):
                unscaled, panel = call.scratch + point * self._unscaled_stride, panels + point * self.panel
                self.scaled.prepare_filters(unscaled, panel, self.channels, self.width, self.lanes)

    def transform(self, packed: Ptr, panels: Ptr, stride: int) -> None:
        """One piece."""
        height, size, width = self.rows.window.size, self.columns.window.size, self.width
        down, across = self.rows.filter_matrix, self.columns.filter_matrix
        for channel in loop(self.channels):
            for vector in loop(0, width, self.lanes):
                first = (packed + (channel * (height * size * width) + vector)).opaque()
                columns = [(first + j * width).load_many(height, size * width, self.lanes) for j in range(size)]
                half = zip(*(transform(down, column) for column in columns), strict=True)
                points = (point for row in half for point in transform(across, row))
                (panels + (channel * width + vector)).opaque().store_many(points, stride)
