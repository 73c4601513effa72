"""Buffers and addresses. They lie in numbered regions, whose real addresses are known only when a program runs."""

from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen import F32, I32, U8, DType
from dusknet.engines.native.codegen.dtypes import LINE_BYTES
from dusknet.engines.native.kernels import Layout, round_up
from dusknet.engines.native.kernels.base import ARENA, FLAGS
from dusknet.graph.ops import Array

INPUT_FLAG, OUTPUT_FLAG = 0, 1
"""The floats of the FLAGS region that kernels set when an input or an output is not finite."""

_BLOCK_BYTES = 32 << 20
"""The first block of constants; each later one is as much larger. They get huge pages, and are free until touched."""


class Buffer:
    """Room for `count` elements in a region. A buffer in the arena gets its offset once every step is known."""

    def __init__(self, count: int, dtype: DType = F32, region: int = ARENA) -> None:
        self.nbytes = round_up(count * dtype.itemsize, LINE_BYTES) + LINE_BYTES  # the last vector load may overhang
        self.dtype, self.region, self.offset = dtype, region, 0


class Address(NamedTuple):
    buffer: Buffer
    offset: int = 0
    """Elements from the buffer's start."""

    @property
    def byte_offset(self) -> int:
        """Bytes from the region's start."""
        return self.buffer.offset + self.offset * self.buffer.dtype.itemsize


class MapView(NamedTuple):
    """A map, or some of its channels, in a buffer."""

    address: Address
    layout: Layout

    def channels(self, start: int, count: int, lanes: int) -> "MapView":
        address = Address(self.address.buffer, self.address.offset + start)
        return MapView(address, self.layout._replace(channels=count, lanes=lanes))

    def array(self, region: Array) -> Array:
        """The map within its region's memory, as a writable (channels, pixels) array."""
        layout, strides = self.layout, (self.layout.dtype.itemsize, self.layout.dtype.itemsize * self.layout.stride)
        return np.ndarray((layout.channels, layout.pixels), layout.dtype, region, self.address.byte_offset, strides)


def allocate(count: int, dtype: DType = U8) -> Array:
    """Zeros that start on a cache line."""
    memory = np.zeros(count * dtype.itemsize + LINE_BYTES, U8)
    return memory[-memory.ctypes.data % LINE_BYTES :][: count * dtype.itemsize].view(dtype)


class Regions:
    """A plan's regions after SCRATCH, ARENA and FLAGS. Each is a block of constants, or an array of the caller's."""

    def __init__(self) -> None:
        self.count = FLAGS + 1
        self.constants: dict[int, Array] = {}
        self._block = self._used = 0

    def external(self) -> Address:
        """A new region, whose memory the caller supplies for each run."""
        self.count += 1
        return Address(Buffer(0, region=self.count - 1))

    def constant(self, array: Array) -> Address:
        """Copies an array in, in C order, as int32 or float32."""
        address, room = self.reserve(array.size, I32 if array.dtype.kind == "i" else F32)
        room.reshape(array.shape)[...] = array
        return address

    def reserve(self, count: int, dtype: DType = F32) -> tuple[Address, Array]:
        """Room for a constant that the caller writes."""
        buffer = Buffer(count, dtype)
        if not self.constants or self._used + buffer.nbytes > len(self.constants[self._block]):
            self._block, self._used = self.external().buffer.region, 0
            self.constants[self._block] = allocate(max(buffer.nbytes, _BLOCK_BYTES * (1 + len(self.constants))))
        buffer.region, buffer.offset, self._used = self._block, self._used, self._used + buffer.nbytes
        return Address(buffer), self.constants[self._block][buffer.offset : self._used].view(dtype)[:count]
