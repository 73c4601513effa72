"""The kernels that are worth considering for a convolution."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.base import Epilogue, Layout, ceil_div, round_up
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.gemm.folded import Folded
from dusknet.engines.native.kernels.gemm.int16 import Int16
from dusknet.engines.native.kernels.gemm.microkernel import Tile, tiles
from dusknet.engines.native.kernels.gemm.quantization import Scaled
from dusknet.engines.native.kernels.gemm.scaled_direct import ScaledDirect
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.kernels.winograd.tiling import Tiling
from dusknet.engines.native.kernels.winograd.transforms import Scheme, SpreadScheme, most_outputs
from dusknet.graph.gradient_ops import TransposedConv
from dusknet.graph.ops import Conv, Sliding, Window

_MOST_STORED, _MOST_STORED_INT16 = 2_000_000, 20_000_000
"""Values of transformed filters that one layer may keep. They cost memory, and time to load."""
_NARROW_BLOCK = 32
"""Filters. A wider block multiplies a little faster, but its sums and filters may outgrow the cache."""
_LEAST_GROUP = 12
"""Fewer tiles would outrun their stored filters."""
_MOST_SHARED = 4_000_000
"""Floats of transformed inputs. A map that has more has tiles enough for every thread."""


def candidates(conv: Conv, source: Layout, result: Layout, target: Target, threads: int) -> Iterator[Direct | Winograd]:
    options: list[Sequence[Scheme]] = [[], []]
    if isinstance(conv, TransposedConv):
        options = [[SpreadScheme(outputs, window) for outputs in (4, 6, 8, 10)] for window in (conv.rows, conv.columns)]
    else:
        for tile in tiles(target, result.pixels, result.vectors, result.width if conv.rows.size > 1 else 0):
            yield Direct(Epilogue(result), source, conv.rows, conv.columns, conv.groups, tile, target.cache)
        is_1x1 = conv.groups == conv.rows.size == conv.columns.size == 1
        for scaled in _scaled_kinds(source, result, target) if is_1x1 else ():
            for tile in tiles(_with_room_for(scaled, target), result.pixels, result.vectors):
                yield ScaledDirect(Epilogue(result), source, conv.rows, conv.columns, 1, tile, target.cache, scaled)
        if conv.groups == 1 and suits_winograd(conv, source):
            options = [schemes(conv.rows, result.height), schemes(conv.columns, result.width)]
    alike = options[0] == options[1] and result.height == result.width  # then a pair and its mirror cost the same
    for rows, columns in (
        itertools.combinations_with_replacement(options[0], 2) if alike else itertools.product(*options)
    ):
        for kernel in _winograds(source, result, rows, columns, target, threads):
            if kernel.phase == "all" or kernel.groups * kernel.inputs_size <= _MOST_SHARED:
                yield kernel


def _scaled_kinds(source: Layout, result: Layout, target: Target) -> list[Scaled]:
    """They take whole vectors, which for inputs and filters must be equally long."""
    if result.lanes < target.lanes:
        return []
    kinds: list[Scaled] = [Int16()] if target.int16 else [Folded()] if target.adders else []
    return [kind for kind in kinds if source.channels % (kind.channels_a_step * target.lanes) == 0]


def _with_room_for(scaled: Scaled | None, target: Target) -> Target:
    return target._replace(registers=target.registers - scaled.spare_registers) if scaled else target


def suits_winograd(op: Sliding, source: Layout) -> bool:
    return source.channels >= 8 and all(
        w.dilation == 1 and w.stride <= 2 and w.stride < w.size <= 5 for w in (op.rows, op.columns)
    )


def schemes(window: Window, length: int) -> list[Scheme]:
    """Those that need fewer multiplications for `length` outputs than every smaller one. The best three."""
    best: list[Scheme] = []
    fewest = length * window.size
    for outputs in range(2, min(most_outputs(window), 6) + 1):
        scheme = Scheme(outputs, window)
        if (products := (length - 1) // outputs * scheme.products + scheme.last(length).products) < fewest:
            best.append(scheme)
            fewest = products
    return best[-3:]


def _winograds(
    source: Layout, result: Layout, rows: Scheme, columns: Scheme, target: Target, threads: int
) -> Iterator[Winograd]:
    count = Tiling(result, rows, columns).count
    whole = Winograd(Epilogue(result), source, rows, columns, Tile(1, 1), count, 1, stored=False)
    work = whole.work if count <= 100 else ((1, 60),)
    for scaled in (None, *_scaled_kinds(source, result, target)):
        machine, widths = _with_room_for(scaled, target), (result.vectors, _NARROW_BLOCK // result.lanes)
        for tile in dict.fromkeys(_best_tile(work, result.vectors, widest, machine) for widest in widths):
            yield from _cuts(replace(whole, tile=tile, scaled=scaled), target, threads)


def _cuts(whole: Winograd, target: Target, threads: int) -> Iterator[Winograd]:
    """The groups and chunks worth trying."""
    source, result, tile, count = whole.source, whole.output.layout, whole.tile, whole.group
    width, room = tile.vectors * result.lanes, target.cache // whole.points

    def group(most: int, sharers: int = 1) -> int:
        """Evens out the groups, in a number that the threads can share."""
        groups = round_up(ceil_div(count, max(tile.rows, most // tile.rows * tile.rows)), sharers)
        return min(count, round_up(ceil_div(count, groups), tile.rows))

    def chunk(most: int) -> int:
        chunks = ceil_div(source.padded, max(source.lanes, most))
        return round_up(ceil_div(source.padded, chunks), source.lanes)

    scaled = whole.scaled
    kernel = functools.partial(Winograd, Epilogue(result), source, whole.rows, whole.columns, tile, scaled=scaled)
    packing = scaled.channels_a_step if scaled else 1
    if whole.filter_points * source.channels * result.padded <= (_MOST_STORED_INT16 if packing > 1 else _MOST_STORED):
        unit = packing * source.lanes
        even_chunks = (c for c in range(unit, 513, unit) if source.channels % c == 0)
        channels = max(even_chunks) if scaled else chunk(512)
        fitting = room * 2 // 3 // (source.padded // packing + width)
        for most in dict.fromkeys(group(size, threads) for size in (_LEAST_GROUP, max(_LEAST_GROUP, fitting), 42)):
            yield kernel(most, channels, stored=True)
        for most in dict.fromkeys(group(size) for size in (room // width, room // width // 2)):
            yield kernel(most, channels, stored=True, phase="products")
    if scaled:
        return
    fresh = chunk(1 << max(1, room * 2 // 3 // width).bit_length() - 1)
    yield kernel(group(room // width), fresh, stored=False, phase="products")
    yield kernel(group(room // width, threads), fresh, stored=False)


@functools.lru_cache(maxsize=1024)
def _best_tile(work: tuple[tuple[int, int], ...], vectors: int, widest: int, target: Target) -> Tile:
    options = (tile for tile in tiles(target, max(rows for _, rows in work), vectors) if tile.vectors <= widest)
    return min(options, key=lambda tile: product_cycles(work, tile) * ceil_div(vectors, tile.vectors))


@functools.lru_cache(maxsize=1024)
def product_cycles(work: tuple[tuple[int, int], ...], tile: Tile) -> float:
    return sum(points * tile.strips_cycles(rows) for points, rows in work)
