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

_MOST_STORED = 2_500_000
"""Floats of transformed filters that one layer may keep. They cost memory, and time to load."""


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
    points, tile = rows.products * columns.products, _best_tile(min(count, 60), result.vectors, target)
    width, room = tile.vectors * result.lanes, target.cache // points

    def group(most: int, sharers: int = 1) -> int:
        """Evens out the groups, in a number that the threads can share."""
        groups = round_up(ceil_div(count, max(tile.rows, most // tile.rows * tile.rows)), sharers)
        return min(count, round_up(ceil_div(count, groups), tile.rows))

    def chunk(most: int) -> int:
        chunks = ceil_div(source.padded, max(source.lanes, most))
        return round_up(ceil_div(source.padded, chunks), source.lanes)

    kernel = functools.partial(Winograd, Output(result), source, rows, columns, tile)
    if points * source.channels * result.padded <= _MOST_STORED:
        for most in dict.fromkeys(group(size, threads) for size in (1, room * 2 // 3 // (source.padded + width), 42)):
            yield kernel(most, chunk(512), stored=True)
        yield kernel(group(room // width), chunk(512), stored=True, phase="products")
    fresh = chunk(1 << max(1, room * 2 // 3 // width).bit_length() - 1)
    yield kernel(group(room // width), fresh, stored=False, phase="products")
    yield kernel(group(room // width, threads), fresh, stored=False)


@functools.lru_cache(maxsize=1024)
def _best_tile(rows: int, vectors: int, target: Target) -> Tile:
    return min(tiles(target, rows, vectors), key=lambda t: t.strips_cycles(rows) * ceil_div(vectors, t.vectors))


def features(kernel: Winograd, target: Target, threads: int) -> list[float]:
    source, tile, points, blocks = kernel.source, kernel.tile, kernel.points, kernel.blocks.number
    count, groups, vectors = kernel.tiles, kernel.groups, blocks * tile.vectors
    filters = points * source.channels * vectors
    filter_floats = filters * kernel.output.layout.lanes
    inputs = count * points * source.padded
    far = lambda floats: min(1, max(0, floats / target.cache - 0.5))
    shared = kernel.phase != "all"
    resident = kernel.scratch + (kernel.inputs_size if shared else 0)
    tasks = groups * (blocks if shared else 1)
    share = max(kernel.group * groups / count * ceil_div(tasks, threads) / tasks * threads if not shared else round_up(tasks, threads) / tasks, 1)
    if not shared:
        share = min(share, (ceil_div(tasks - 1, threads) * kernel.group + (count - (tasks - 1) * kernel.group) * ((tasks - 1) % threads == 0)) * threads / count)
    f = [
        points * blocks * source.channels * tile.strips_cycles(count),
        points * kernel.chunks * count * vectors,
        0 if kernel.stored else groups * filters,
        groups * filter_floats * far(resident + filter_floats) if kernel.stored else 0,
        filter_floats if kernel.stored else 0,
        count * source.vectors * (kernel.columns.span * kernel.rows.products + points),
        inputs if shared else 0,
        inputs * far(resident),
        inputs * blocks * far(resident),
        count * vectors * (points + kernel.rows.outputs * kernel.columns.products),
        filter_floats * groups / kernel.group if kernel.stored else 0,
    ]
    return [x * share for x in f] + [shared * threads, threads]


def cycles(kernel: Direct | Winograd, target: Target, threads: int) -> float:
    if isinstance(kernel, Direct):
        pads = kernel.rows.before or kernel.columns.before
        return kernel.cycles + (kernel.source.pixels * kernel.source.padded / FAR_FLOATS if pads else 0)
    return sum(a * b for a, b in zip(features(kernel, target, threads), [1, 1, 2, .05, .1, 2, .2, 0, 0, 2, 0, 0, 0]))
