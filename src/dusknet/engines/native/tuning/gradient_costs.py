"""Chooses how the gradient of a convolution's weights is computed, as `costs` does for the convolution."""

import functools
import itertools
from collections.abc import Iterator

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels.backward.weight_gradients import DirectGradient, WinogradGradient
from dusknet.engines.native.kernels.base import Layout, ceil_div, round_up
from dusknet.engines.native.kernels.gemm.microkernel import Tile, tiles
from dusknet.engines.native.kernels.winograd.tiling import Tiling
from dusknet.engines.native.tuning import cost_model as costs
from dusknet.engines.native.tuning.candidates import schemes, suits_winograd
from dusknet.graph.gradient_ops import WeightGradient

Gradient = DirectGradient | WinogradGradient

# Cycles
_POINT_VECTOR, _FAR_POINT_VECTOR = 5, 6  # to transform one; and more if it goes beyond the core's own cache
_TAP_VECTOR = 3  # to store a vector of products and take it to the taps
_SHARE_FLOAT = 0.5  # to write a share's sum and add it to the others


@functools.lru_cache(maxsize=1024)
def choose(
    op: WeightGradient, source: Layout, gradient: Layout, result: Layout, target: Target, threads: int
) -> Gradient:
    kernels = candidates(op, source, gradient, result, target, threads)
    return min(kernels, key=lambda kernel: cycles(kernel, target, threads))


def candidates(
    op: WeightGradient, source: Layout, gradient: Layout, result: Layout, target: Target, threads: int
) -> Iterator[Gradient]:
    weights = result.pixels
    slices = ceil_div(weights * result.padded, target.cache // 4)  # a task's sums stay in its cache
    shares = max(1, min(ceil_div(2 * threads, slices), gradient.lines, gradient.pixels // 256))
    slices = min(slices if slices * shares % threads == 0 else round_up(slices, threads), weights)
    tile = _best_tile(weights, gradient.vectors, target)
    yield DirectGradient(result._replace(samples=shares), source, gradient, op.rows, op.columns, tile, slices)
    if not suits_winograd(op, source):
        return
    chunk = round_up(ceil_div(source.padded, ceil_div(source.padded, 48)), source.lanes)
    tile = _best_tile(chunk, gradient.vectors, target)
    width = tile.vectors * gradient.lanes
    for rows, columns in itertools.product(schemes(op.rows, gradient.height), schemes(op.columns, gradient.width)):
        count = Tiling(gradient, rows, columns).count
        for channels, filters in itertools.product(_halves(source.padded, chunk), _halves(gradient.padded, width)):
            pieces = ceil_div(source.padded, channels) * ceil_div(gradient.padded, filters)
            share = ceil_div(count, ceil_div(threads, pieces))
            shared = result._replace(samples=ceil_div(count, share))
            for group in {ceil_div(share, ceil_div(share, most)) for most in (12, 20, 32, 64, 128)}:
                yield WinogradGradient(shared, source, gradient, rows, columns, tile, group, chunk, channels, filters)


def _halves(total: int, unit: int) -> set[int]:
    return {round_up(ceil_div(total, parts), unit) for parts in (1, 2, 4, 8)}


def _best_tile(rows: int, vectors: int, target: Target) -> Tile:
    return min(tiles(target, rows, vectors), key=lambda tile: _step_cycles(tile, rows, vectors))


def _step_cycles(tile: Tile, rows: int, vectors: int) -> float:
    """For one position."""
    strips, blocks = ceil_div(rows, tile.rows), ceil_div(vectors, tile.vectors)
    return strips * blocks * Tile(ceil_div(rows, strips), ceil_div(vectors, blocks)).cycles


def cycles(kernel: Gradient, target: Target, threads: int) -> float:
    """Of all threads together, waiting included."""
    source, gradient, result = kernel.source, kernel.gradient, kernel.result
    total = _SHARE_FLOAT * result.pixels * result.padded
    if isinstance(kernel, DirectGradient):
        return total + gradient.pixels * _step_cycles(kernel.tile, result.height * result.width, gradient.vectors)
    count, points = kernel.tiling.count, kernel.tiling.points
    channel_slices, filter_slices = ceil_div(source.padded, kernel.channels), ceil_div(gradient.padded, kernel.filters)
    transformed = count * points * (source.vectors * filter_slices + gradient.vectors * channel_slices)
    total += transformed * (_POINT_VECTOR + _FAR_POINT_VECTOR * costs.missing(kernel.scratch, target))
    chunks = ceil_div(source.padded, kernel.chunk)
    total += count * points * chunks * _step_cycles(kernel.tile, kernel.chunk, gradient.vectors)
    total += _TAP_VECTOR * ceil_div(count, kernel.group) * points * source.channels * gradient.vectors
    tasks = result.samples * channel_slices * filter_slices
    return total * round_up(tasks, threads) / tasks
