"""Chooses each convolution's algorithm and tiles, by estimating cycles from the Target."""

import functools
import pickle
from typing import NamedTuple

from dusknet.engines.native.codegen import cache
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.base import Layout, ceil_div, round_up
from dusknet.engines.native.kernels.gemm.direct import Direct
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.tuning.candidates import candidates, product_cycles
from dusknet.graph.ops import Conv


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
    prices, scaled = _PRICES_512 if target.lanes == 16 else _PRICES_256, kernel.scaled
    size, share = (1 / scaled.channels_a_step, scaled.share) if scaled else (1, 1)
    input_floats = full_tiles * points * source.padded * size
    filter_vectors = kernel.filter_points * source.channels * vectors
    filter_floats = filter_vectors * kernel.output.layout.lanes * size
    resident = kernel.scratch + (kernel.inputs_size if shared else 0)

    total = share * blocks * source.channels * product_cycles(kernel.work, kernel.tile)
    total += prices.sum_vector * full_tiles * kernel.sums * vectors * kernel.chunks
    if kernel.stored:  # each thread that has a group of its own waits for all the filters
        fetched = filter_floats * min(kernel.groups, threads)
        total = max(total, _MEMORY_FLOAT * fetched) + prices.hidden_memory_float * fetched
        total += prices.far_float * filter_floats * kernel.groups * missing(resident + filter_floats, target)
    else:
        each = prices.filter_vector + prices.spilled_filter_vector * missing(kernel.scratch, target)
        total += each * filter_vectors * kernel.groups
    if scaled:
        total += count * points * kernel.chunks * (scaled.row_cycles(kernel.chunk // source.lanes) + 1.5 * vectors)
    stores = full_tiles * source.vectors * (kernel.columns.span * kernel.rows.products + points)
    total += prices.input_vector * stores * max(1, points / _EASY_POINTS)
    total += prices.output_vector * full_tiles * vectors * (kernel.sums + kernel.rows.outputs * kernel.columns.sums)
    total += (prices.spilled_float + prices.far_float * blocks) * input_floats * missing(resident, target)
    if shared:
        tasks = kernel.groups * blocks
        return (total + _SHARED_FLOAT * input_floats) * round_up(tasks, threads) / tasks + _STEP * threads
    busiest = min(count, ceil_div(kernel.groups, threads) * kernel.group)
    return total * busiest * threads / count
