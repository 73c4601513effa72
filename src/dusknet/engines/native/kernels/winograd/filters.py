"""The filter transform, G g GT, which also quantizes if the microkernel is quantized."""

from collections.abc import Sequence
from dataclasses import dataclass

from dusknet.engines.native.codegen import F32, DType, Ptr, loop, odd_lines
from dusknet.engines.native.kernels import Arguments, Bounds, Kernel, divide, grid
from dusknet.engines.native.kernels.gemm.microkernel import Microkernel
from dusknet.engines.native.kernels.gemm.quantization import QuantizedMicrokernel
from dusknet.engines.native.kernels.winograd.transforms import Transform, matvec


@dataclass(frozen=True)
class FilterTransform(Kernel):
    """Takes blocks of [kc][window row][window column][nr] to blocks of [point][kc][nr]. Bounds count blocks."""

    rows: Transform
    columns: Transform
    microkernel: Microkernel
    kc: int
    blocks: int

    @property
    def points(self) -> int:
        return self.rows.filter_points * self.columns.filter_points

    @property
    def source_size(self) -> int:
        """Elements of a block before the transform."""
        return self.kc * self.rows.window.size * self.columns.window.size * self.microkernel.nr

    @property
    def panel_size(self) -> int:
        """Elements of one point of a block after the transform."""
        return self.microkernel.packed_length(self.kc) * self.microkernel.nr

    @property
    def elements(self) -> int:
        return self.blocks * self.points * self.panel_size

    @property
    def scratch(self) -> Sequence[tuple[int, DType]]:
        """A transformed block that is still to be quantized."""
        return [(self.microkernel.quantized * self.points * odd_lines(self.kc * self.microkernel.nr), F32)]

    def tasks(self, count: int) -> list[Bounds]:
        return grid(divide(self.blocks, count))

    def emit(self, arguments: Arguments) -> None:
        packed, transformed = arguments.operand(), arguments.operand(self.microkernel.operand)
        for block in loop(arguments.first, arguments.last):
            taps, panels = packed + block * self.source_size, transformed + block * (self.points * self.panel_size)
            if not isinstance(self.microkernel, QuantizedMicrokernel):
                self.emit_block(taps, panels, self.panel_size)
                continue
            (floats,), stride = arguments.scratch_arrays(self.scratch), odd_lines(self.kc * self.microkernel.nr)
            self.emit_block(taps, floats, stride)
            for point in loop(self.points):
                self.microkernel.pack_b(self.kc, floats + point * stride, panels + point * self.panel_size)

    def emit_block(self, taps: Ptr, panels: Ptr, point_stride: int) -> None:
        """Transforms one block, in float32."""
        height, width = self.rows.window.size, self.columns.window.size
        nr, lanes = self.microkernel.nr, self.microkernel.lanes
        down, across = self.rows.filter_matrix, self.columns.filter_matrix
        for channel in loop(self.kc):
            for vector in loop(0, nr, lanes):
                first = (taps + (channel * (height * width * nr) + vector)).opaque()
                columns = [(first + j * nr).load_many(height, width * nr, lanes) for j in range(width)]
                half = zip(*(matvec(down, column) for column in columns), strict=True)
                points = (point for row in half for point in matvec(across, row))
                (panels + (channel * nr + vector)).opaque().store_many(points, point_stride)
