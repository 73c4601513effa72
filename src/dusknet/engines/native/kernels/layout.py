"""How a map lies in memory, and which of its rows a kernel touches."""

from typing import NamedTuple

from dusknet.engines.native.codegen import F32, DType, Index, Int
from dusknet.graph.ops import Window


def ceil_div(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


class Layout(NamedTuple):
    """An NHWC map. Kernels write whole vectors, so the lanes past `channels` hold junk that nothing may depend on."""

    channels: int
    height: int
    width: int
    lanes: int
    stride: int
    """Elements from one pixel to the next. It exceeds `padded` in a slice of channels, or to avoid cache conflicts."""
    samples: int = 1
    dtype: DType = F32

    @property
    def total_rows(self) -> int:
        """The rows of all samples, which kernels count through as one tall map."""
        return self.samples * self.height

    @property
    def pixels(self) -> int:
        return self.total_rows * self.width

    @property
    def padded(self) -> int:
        """The channels, rounded up to whole vectors."""
        return round_up(self.channels, self.lanes)

    @property
    def vectors(self) -> int:
        """Vectors in one pixel."""
        return ceil_div(self.channels, self.lanes)

    @property
    def nbytes(self) -> int:
        """Bytes that a pass over the map touches, without the gaps between pixels."""
        return self.pixels * self.padded * self.dtype.itemsize

    def locate(self, row: Int) -> tuple[Index, Int]:
        """The sample and the y of one of the `total_rows`."""
        return (0, row) if self.samples == 1 else (row // self.height, row % self.height)

    def pixel(self, sample: Index, y: Index, x: Index) -> Index:
        return (sample * self.height + y) * self.width + x

    def offset(self, sample: Index, y: Index, x: Index) -> Index:
        return self.pixel(sample, y, x) * self.stride


class Access(NamedTuple):
    """How a kernel reads or writes one map. Row fusion works out its halos from this."""

    layout: Layout
    window: Window = Window(1)
    """The map's rows that one row of the result depends on."""
    repeat: int = 1
    """Rows of the result for each position of the window: above 1 when upsampling."""
    writes: bool = False

    def rows(self, top: int, bottom: int, result: Layout) -> tuple[int, int]:
        """The range of the map's rows that the result's rows from `top` to `bottom` touch."""
        window, height = self.window, self.layout.height
        if self.layout.samples < result.samples:
            return 0, self.layout.total_rows

        def reach(row: int, tap: int) -> int:
            sample, y = divmod(row, result.height)
            return sample * height + min(max(y // self.repeat * window.stride - window.before + tap, 0), height - 1)

        return reach(top, 0), reach(bottom - 1, window.span - 1) + 1
