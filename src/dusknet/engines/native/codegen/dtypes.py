"""The element types of vectors, pointers and maps. They are NumPy's, so that arrays and kernels agree."""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

DType: TypeAlias = np.dtype[Any]
U8, I16, I32, I64, F32 = (np.dtype(name) for name in ("uint8", "int16", "int32", "int64", "float32"))

LINE_BYTES = 64
"""The size of a cache line."""

IR_TYPES: dict[DType, Any] = {F32: ir.FloatType()} | {t: ir.IntType(8 * t.itemsize) for t in (U8, I16, I32, I64)}
DTYPES = {ir_type: dtype for dtype, ir_type in IR_TYPES.items()}


def per_line(dtype: DType = F32) -> int:
    """Elements in a cache line."""
    return LINE_BYTES // dtype.itemsize


def odd_lines(count: int, dtype: DType = F32) -> int:
    """Rounds a stride up to an odd number of cache lines, which spreads its accesses over all the cache's sets."""
    return (-(-count // per_line(dtype)) | 1) * per_line(dtype)
