"""Chooses each convolution's algorithm and tiles, by estimating cycles from the Target."""

import functools
import itertools
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from dusknet.engines.native import cache
from dusknet.engines.native.kernels.base import Layout, Output, ceil_div, round_up
from dusknet.engines.native.kernels.direct import Direct, PairDirect
from dusknet.engines.native.kernels.int16 import rounding_cycles
from dusknet.engines.native.kernels.product import Tile, tiles
from dusknet.engines.native.kernels.tiling import Tiling
from dusknet.engines.native.kernels.toom_cook import Scheme, SpreadScheme, most_outputs
from dusknet.engines.native.kernels.winograd import Winograd
from dusknet.engines.native.target import Target
from dusknet.graph.gradient_ops import SpreadConv
from dusknet.graph.ops import Conv, Sliding, Window


class _Prices(NamedTuple):
    """Cycles, fitted to timings of some 2000 variants of 80 convolutions, each within a whole network."""

    input_vector: float  # for each one that a transform stores
    filter_vector: float
    output_vector: float
    sum_vector: float  # stored at the end of a chunk
    spilled_filter_vector: float  # more, if the filters' room has left the core's own cache
    far_float: float  # streamed from beyond that cache, during a product
    spilled_float: float  # written there
    hidden_memory_float: float  # from main memory, during a product


_PRICES_256 = _Prices(4, 2.1, 2.5, 1.1, 0, 0.05, 0.3, 0.1)
_PRICES_512 = _Prices(1.9, 2.6, 2.9, 0.6, 1.4, 0.045, 0.12, 0.05)
_SHARED_FLOAT = 0.8  # written in one step and read in the next
_MEMORY_FLOAT = 1  # from main memory, with nothing else to do
_STEP = 5000
_EASY_POINTS = 100  # the transform of a larger tile runs out of registers and of first-level cache
_PAIR_SHARE = 0.55  # of the time in float32, that a product takes in int16

_MOST_STORED, _MOST_STORED_INT16 = 2_000_000, 20_000_000
"""Values of transformed filters that one layer may keep. They cost memory, and time to load."""
_NARROW_BLOCK = 32
"""Filters. A wider block multiplies a little faster, but its sums and filters may outgrow the cache."""
_LEAST_GROUP = 12
"""Fewer tiles would outrun their stored filters."""
_MOST_SHARED = 4_000_000
"""Floats of transformed inputs. A map that has more has tiles enough for every thread."""


@functools.lru_cache(maxsize=1024)
def choose(
    conv: Conv, source: Layout, result: Layout, target: Target, threads: int, learning: bool = False
) -> Direct | Winograd:
    """While `learning`, the weights change from run to run."""

    def search() -> bytes:
        kernels = candidates(conv, source, result, target, threads)
        return pickle.dumps(min(kernels, key=lambda k: cycles(k, target, threads) + learning * _storing_cycles(k)))

    name = cache.name_for((conv, source, result, threads, learning), target)
    best: Direct | Winograd = pickle.loads(cache.kept(name, search))
    return best


def candidates(conv: Conv, source: Layout, result: Layout, target: Target, threads: int) -> Iterator[Direct | Winograd]:
    options: list[Sequence[Scheme]] = [[], []]
    if isinstance(conv, SpreadConv):
        options = [[SpreadScheme(outputs, window) for outputs in (4, 6, 8, 10)] for window in (conv.rows, conv.columns)]
    else:
        for tile in tiles(target, result.pixels, result.vectors, result.width if conv.rows.size > 1 else 0):
            yield Direct(Output(result), source, conv.rows, conv.columns, conv.groups, tile, target.cache)
        if conv.groups == conv.rows.size == conv.columns.size == 1 and _takes_pairs(source, result, target):
            for tile in tiles(_for_pairs(target), result.pixels, result.vectors):
                yield PairDirect(Output(result), source, conv.rows, conv.columns, 1, tile, target.cache)
        if conv.groups == 1 and suits_winograd(conv, source):
            options = [schemes(conv.rows, result.height), schemes(conv.columns, result.width)]
    alike = options[0] == options[1] and result.height == result.width  # then a pair and its mirror cost the same
    for rows, columns in (
        itertools.combinations_with_replacement(options[0], 2) if alike else itertools.product(*options)
    ):
        for kernel in _winograds(source, result, rows, columns, target, threads):
            if kernel.phase == "all" or kernel.groups * kernel.inputs_size <= _MOST_SHARED:
                yield kernel


def _takes_pairs(source: Layout, result: Layout, target: Target) -> bool:
    """Inputs and filters pair the same channels only if their vectors are equally long."""
    return target.int16 and source.channels % (2 * target.lanes) == 0 and result.lanes == target.lanes


def _for_pairs(target: Target) -> Target:
    """A product of pairs needs a register of its own, before it is added."""
    return target._replace(registers=target.registers - 1)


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
    whole = Winograd(Output(result), source, rows, columns, Tile(1, 1), count, 1, stored=False)
    work = whole.work if count <= 100 else ((1, 60),)
    machine = _for_pairs(target) if _takes_pairs(source, result, target) else target
    widths = (result.vectors, _NARROW_BLOCK // result.lanes)
    for tile in dict.fromkeys(_best_tile(work, result.vectors, widest, machine) for widest in widths):
        yield from _cuts(replace(whole, tile=tile), target, threads)


def _cuts(whole: Winograd, target: Target, threads: int) -> Iterator[Winograd]:
    """The groups, chunks and arithmetics worth trying."""
    source, result, tile, count = whole.source, whole.output.layout, whole.tile, whole.group
    width, room = tile.vectors * result.lanes, target.cache // whole.points

    def group(most: int, sharers: int = 1) -> int:
        """Evens out the groups, in a number that the threads can share."""
        groups = round_up(ceil_div(count, max(tile.rows, most // tile.rows * tile.rows)), sharers)
        return min(count, round_up(ceil_div(count, groups), tile.rows))

    def chunk(most: int) -> int:
        chunks = ceil_div(source.padded, max(source.lanes, most))
        return round_up(ceil_div(source.padded, chunks), source.lanes)

    kernel = functools.partial(Winograd, Output(result), source, whole.rows, whole.columns, tile)
    stored = whole.filter_points * source.channels * result.padded
    arithmetics = [(False, chunk(512))] * (stored <= _MOST_STORED)
    if _takes_pairs(source, result, target) and stored <= _MOST_STORED_INT16:
        arithmetics += [
            (True, max(c for c in range(2 * source.lanes, 513, 2 * source.lanes) if source.channels % c == 0))
        ]
    for int16, channels in arithmetics:
        fitting = room * 2 // 3 // (source.padded // (1 + int16) + width)
        for most in dict.fromkeys(group(size, threads) for size in (_LEAST_GROUP, max(_LEAST_GROUP, fitting), 42)):
            yield kernel(most, channels, stored=True, int16=int16)
        for most in dict.fromkeys(group(size) for size in (room // width, room // width // 2)):
            yield kernel(most, channels, stored=True, phase="products", int16=int16)
    fresh = chunk(1 << max(1, room * 2 // 3 // width).bit_length() - 1)
    yield kernel(group(room // width), fresh, stored=False, phase="products")
    yield kernel(group(room // width, threads), fresh, stored=False)


@functools.lru_cache(maxsize=1024)
def _best_tile(work: tuple[tuple[int, int], ...], vectors: int, widest: int, target: Target) -> Tile:
    options = (tile for tile in tiles(target, max(rows for _, rows in work), vectors) if tile.vectors <= widest)
    return min(options, key=lambda tile: _product_cycles(work, tile) * ceil_div(vectors, tile.vectors))


@functools.lru_cache(maxsize=1024)
def _product_cycles(work: tuple[tuple[int, int], ...], tile: Tile) -> float:
    return sum(points * tile.strips_cycles(rows) for points, rows in work)


def cycles(kernel: Direct | Winograd, target: Target, threads: int) -> float:
    """Of all threads together, waiting included."""
    if isinstance(kernel, Winograd):
        return _winograd_cycles(kernel, target, threads)
    pads = kernel.rows.before or kernel.columns.before
    return kernel.cycles + (kernel.source.pixels * kernel.source.padded * _SHARED_FLOAT if pads else 0)


def missing(floats: float, target: Target) -> float:
    """The share of a working set that has left the cache by the time that it is needed again."""
    return min(1, max(0, floats / target.cache - 0.4))


def _storing_cycles(kernel: Direct | Winograd) -> float:
    if not (isinstance(kernel, Winograd) and kernel.stored):
        return 0
    return _SHARED_FLOAT * kernel.filter_points * kernel.source.channels * kernel.output.layout.padded + _STEP


def _winograd_cycles(kernel: Winograd, target: Target, threads: int) -> float:
    source, count, points, blocks = kernel.source, kernel.tiles, kernel.points, kernel.blocks.number
    vectors, shared = blocks * kernel.tile.vectors, kernel.phase != "all"
    full_tiles = sum(some_points * some_tiles for some_points, some_tiles in kernel.work) / points
    prices, size = _PRICES_512 if target.lanes == 16 else _PRICES_256, 0.5 if kernel.int16 else 1
    input_floats = full_tiles * points * source.padded * size
    filter_vectors = kernel.filter_points * source.channels * vectors
    filter_floats = filter_vectors * kernel.output.layout.lanes * size
    resident = kernel.scratch + (kernel.inputs_size if shared else 0)

    total = blocks * source.channels * _product_cycles(kernel.work, kernel.tile)
    total *= _PAIR_SHARE if kernel.int16 else 1
    total += prices.sum_vector * full_tiles * kernel.sums * vectors * kernel.chunks
    if kernel.stored:  # each thread that has a group of its own waits for all the filters
        fetched = filter_floats * min(kernel.groups, threads)
        total = max(total, _MEMORY_FLOAT * fetched) + prices.hidden_memory_float * fetched
        total += prices.far_float * filter_floats * kernel.groups * missing(resident + filter_floats, target)
    else:
        each = prices.filter_vector + prices.spilled_filter_vector * missing(kernel.scratch, target)
        total += each * filter_vectors * kernel.groups
    if kernel.int16:
        total += count * points * kernel.chunks * (rounding_cycles(kernel.chunk // source.lanes) + 1.5 * vectors)
    stores = full_tiles * source.vectors * (kernel.columns.span * kernel.rows.products + points)
    total += prices.input_vector * stores * max(1, points / _EASY_POINTS)
    total += prices.output_vector * full_tiles * vectors * (kernel.sums + kernel.rows.outputs * kernel.columns.sums)
    total += (prices.spilled_float + prices.far_float * blocks) * input_floats * missing(resident, target)
    if shared:
        tasks = kernel.groups * blocks
        return (total + _SHARED_FLOAT * input_floats) * round_up(tasks, threads) / tasks + _STEP * threads
    busiest = min(count, ceil_div(kernel.groups, threads) * kernel.group)
    return total * busiest * threads / count
