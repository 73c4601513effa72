"""Chooses each convolution's algorithm and tiles, by estimating cycles from the Target."""

import functools
import itertools
from collections.abc import Iterator

from dusknet.engines.native.kernels.base import Layout, Output, ceil_div, round_up
from dusknet.engines.native.kernels.direct import Direct
from dusknet.engines.native.kernels.product import Tile, tiles
from dusknet.engines.native.kernels.toom_cook import Scheme, most_outputs
from dusknet.engines.native.kernels.winograd import Winograd
from dusknet.engines.native.target import Target
from dusknet.graph.ops import Conv, Window

FAR_FLOATS = 3.0
"""Floats that a core streams in a cycle from beyond its own caches."""


@functools.lru_cache(maxsize=1024)
def choose(conv: Conv, source: Layout, result: Layout, target: Target, threads: int) -> Direct | Winograd:
    kernels = candidates(conv, source, result, target, threads)
    return min(kernels, key=lambda kernel: cycles(kernel, target, threads))


def candidates(
    conv: Conv, source: Layout, result: Layout, target: Target, threads: int
) -> Iterator[Direct | Winograd]:
    for tile in tiles(target, result.pixels, result.vectors):
        yield Direct(Output(result), source, conv.rows, conv.columns, conv.groups, tile, target.cache)
    if conv.groups == 1 and source.channels >= 8 and all(map(_suits_winograd, (conv.rows, conv.columns))):
        for rows, columns in itertools.product(_schemes(conv.rows, result.height), _schemes(conv.columns, result.width)):
            yield from _winograds(source, result, rows, columns, target, threads)


def _suits_winograd(window: Window) -> bool:
    return window.dilation == 1 and window.stride <= 2 and window.stride < window.size <= 5


def _schemes(window: Window, length: int) -> list[Scheme]:
    """Those that need fewer multiplications for `length` outputs than every smaller one. The best three."""
    best: list[Scheme] = []
    fewest = length * window.size
    for outputs in range(2, min(most_outputs(window), 6) + 1):
        scheme = Scheme(outputs, window)
        if (products := ceil_div(length, outputs) * scheme.products) < fewest:
            best.append(scheme)
            fewest = products
    return best[-3:]


def _winograds(
    source: Layout, result: Layout, rows: Scheme, columns: Scheme, target: Target, threads: int
) -> Iterator[Winograd]:
    count = ceil_div(result.height, rows.outputs) * ceil_div(result.width, columns.outputs)
    points = rows.products * columns.products

    def product_cycles(tile: Tile) -> float:
        return tile.strips_cycles(min(count, 60)) * ceil_div(result.vectors, tile.vectors)

    tile = min(tiles(target, count, result.vectors), key=product_cycles)
    width = tile.vectors * result.lanes

    def even_group(most: int) -> int:
        groups = ceil_div(count, max(tile.rows, most // tile.rows * tile.rows))
        return min(count, round_up(ceil_div(count, groups), tile.rows))

    def even_chunk(most: int) -> int:
        chunks = ceil_div(source.padded, max(source.lanes, most))
        return round_up(ceil_div(source.padded, chunks), source.lanes)

    kernel = functools.partial(Winograd, Output(result), source, rows, columns, tile)
    room = target.cache // points  # for each point
    if points * source.channels * result.padded <= 16 * target.cache:
        for share in (0.4, 0.7):
            yield kernel(even_group(int(room * share) // (source.padded + width)), even_chunk(512), stored=True)
    chunk = even_chunk(1 << (room // 2 // width).bit_length() - 1)
    yield kernel(even_group(room // width), chunk, stored=False, phase="products")


def cycles(kernel: Direct | Winograd, target: Target, threads: int) -> float:
    if isinstance(kernel, Direct):
        pads = kernel.rows.before or kernel.columns.before
        return kernel.cycles + (kernel.source.pixels * kernel.source.padded / FAR_FLOATS if pads else 0)
    source, tile, points, blocks = kernel.source, kernel.tile, kernel.points, kernel.blocks.number
    groups, vectors = ceil_div(kernel.tiles, kernel.group), blocks * tile.vectors
    strips = ceil_div(kernel.tiles, tile.rows)
    products = points * blocks * source.channels * tile.strips_cycles(kernel.tiles)
    products += points * blocks * kernel.chunks * strips * (10 + tile.rows * tile.vectors)
    filter_vectors = groups * points * source.channels * vectors
    if not kernel.stored:
        products += 2 * filter_vectors
    elif kernel.scratch + points * source.channels * kernel.output.layout.padded > target.cache:
        products = max(products, filter_vectors * kernel.output.layout.lanes / FAR_FLOATS)
    inputs = 1.5 * kernel.tiles * source.vectors * (kernel.columns.span * kernel.rows.products + points)
    if kernel.phase != "all":
        inputs += kernel.tiles * source.padded * points / FAR_FLOATS
    outputs = 1.5 * kernel.tiles * vectors * (points + kernel.rows.outputs * kernel.columns.products)
    tasks = groups * (1 if kernel.phase == "all" else blocks)
    return (inputs + products + outputs) * round_up(tasks, threads) / tasks
