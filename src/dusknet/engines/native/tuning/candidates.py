"""The configs that are worth pricing for a problem: algorithms, register tiles and cache blocks."""

import functools
import itertools
from collections.abc import Iterator

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.kernels import Layout, ceil_div, round_up
from dusknet.engines.native.kernels.gemm.microkernel import Float32, Microkernel
from dusknet.engines.native.kernels.winograd.convolution import Winograd
from dusknet.engines.native.kernels.winograd.transforms import Transform, most_outputs
from dusknet.engines.native.tuning.cost_model import CostModel
from dusknet.engines.native.tuning.problem import Config, Problem
from dusknet.graph.gradient_ops import TransposedConv
from dusknet.graph.ops import Conv, Window

_MOST_STORED, _MOST_STORED_QUANTIZED = 2_000_000, 20_000_000
"""Elements of transformed filters that one layer may store. They cost memory, and time to load."""
_MOST_SHARED_BYTES = 16_000_000
"""The most transformed inputs that threads may share. A map that has more has tiles enough for every thread."""
_NARROW_NR = 32
"""A wider panel multiplies a little faster, but its B and C may outgrow the cache, so this nr is tried too."""
_LEAST_MC = 12
"""With fewer tiles in a block, the GEMMs would wait for their stored filters."""
_MOST_KC = 512


def candidates(problem: Problem) -> Iterator[Config]:
    op, source, result = problem[:3]
    if problem.gradient is not None:
        yield _direct_gradient(problem, problem.gradient)
        yield from _winograd_gradients(problem, problem.gradient)
        return
    assert isinstance(op, Conv)
    kinds = [kind for kind in problem.microkernels if kind.suits(source, result, problem.target)]
    is_1x1 = op.groups == op.rows.size == op.columns.size == 1
    for kind in kinds:
        if not isinstance(op, TransposedConv) and (is_1x1 or not kind.quantized):
            row_length = result.width if op.rows.size > 1 else 0
            yield from map(_config, kind.register_tiles(problem.target, result.pixels, result, row_length))
    for tile, kind in itertools.product(_winograd_tiles(problem, result) if op.groups == 1 else (), kinds):
        yield from _winograds(problem, kind, tile)


def _config(microkernel: Microkernel, *tile: int) -> Config:
    return Config(type(microkernel).__name__, microkernel.mr, microkernel.nr, *tile)  # type: ignore[arg-type]


def _winograd_tiles(problem: Problem, outputs: Layout) -> list[tuple[int, int]]:
    """The heights and widths of tile worth trying; none if Winograd's method does not suit the window."""
    rows, columns = windows = problem.op.rows, problem.op.columns
    if isinstance(problem.op, TransposedConv):
        heights = widths = [4, 6, 8, 10]
    elif problem.source.channels >= 8 and all(w.stride < w.size == w.span <= 5 and w.stride <= 2 for w in windows):
        heights, widths = _tile_sides(rows, outputs.height), _tile_sides(columns, outputs.width)
    else:
        return []
    symmetric = rows == columns and outputs.height == outputs.width  # then a tile and its transpose cost the same
    return [(height, width) for height in heights for width in widths if height <= width or not symmetric]


def _tile_sides(window: Window, length: int) -> list[int]:
    """The three largest sides that need fewer multiplications for `length` outputs than every smaller side does."""
    sides, fewest = [], length * window.size
    for side in range(2, min(most_outputs(window), 6) + 1):
        transform = Transform(side, window)
        if (points := (length - 1) // side * transform.points + transform.last(length).points) < fewest:
            sides.append(side)
            fewest = points
    return sides[-3:]


def _winograds(problem: Problem, kind: type[Microkernel], tile: tuple[int, int]) -> Iterator[Config]:
    result = problem.result
    unblocked = problem.kernel(_config(kind(1, result.lanes, result.lanes), *tile))
    assert isinstance(unblocked, Winograd)
    gemms = unblocked.tiling.gemms if unblocked.tiling.tiles <= 100 else ((1, 60),)  # so many tiles go in blocks
    best = (_best_register_tile(kind, gemms, result, most, problem.target) for most in (result.padded, _NARROW_NR))  # type: ignore[arg-type]
    for microkernel in dict.fromkeys(best):
        for config in dict.fromkeys(_cache_blocks(problem, unblocked, _config(microkernel, *tile))):
            kernel = problem.kernel(config)
            assert isinstance(kernel, Winograd)
            if kernel.shared_a_size * kind.operand.itemsize <= _MOST_SHARED_BYTES:
                yield config


@functools.lru_cache(maxsize=1024)
def _best_register_tile(
    kind: type[Microkernel], gemms: tuple[tuple[int, int], ...], result: Layout, most_nr: int, target: Target
) -> Microkernel:
    """The cheapest for some GEMMs, which are given as pairs of a count and an m."""
    options = (each for each in kind.register_tiles(target, max(m for _, m in gemms), result) if each.nr <= most_nr)
    model = CostModel(target)
    return min(options, key=lambda each: model.gemm_steps(each, gemms) * ceil_div(result.padded, each.nr))


def _cache_blocks(problem: Problem, kernel: Winograd, config: Config) -> Iterator[Config]:
    """The values of mc and kc worth trying with one register tile, with filters stored and without."""
    source, microkernel, tiles, mr, nr = problem.source, kernel.microkernel, kernel.tiling.tiles, config.mr, config.nr
    room = problem.target.l2_bytes // microkernel.accumulator.itemsize // kernel.points  # lanes of L2 for each point

    def mc(most: int, threads: int = 1) -> int:
        """Evens out the blocks, and makes their number a multiple of `threads`."""
        blocks = round_up(ceil_div(tiles, max(mr, most // mr * mr)), threads)
        return min(tiles, round_up(ceil_div(tiles, blocks), mr))

    def kc(most: int) -> int:
        return round_up(ceil_div(source.padded, ceil_div(source.padded, max(source.lanes, most))), source.lanes)

    stored_elements = kernel.rows.filter_points * kernel.columns.filter_points * source.channels * problem.result.padded
    if stored_elements <= (_MOST_STORED_QUANTIZED if microkernel.quantized else _MOST_STORED):
        unit = microkernel.k_step * source.lanes
        divisors = (k for k in range(unit, _MOST_KC + 1, unit) if source.channels % k == 0)
        stored = config._replace(kc=max(divisors) if microkernel.quantized else kc(_MOST_KC), stores_filters=True)
        fitting = room * 2 // 3 // (source.padded // microkernel.k_step + nr)  # tiles whose A and C stay in L2
        yield from (stored._replace(mc=mc(most, problem.threads)) for most in (_LEAST_MC, max(_LEAST_MC, fitting), 42))
        yield from (stored._replace(mc=mc(most), shares_inputs=True) for most in (room // nr, room // nr // 2))
    if not microkernel.quantized:
        config = config._replace(kc=kc(1 << max(1, room * 2 // 3 // nr).bit_length() - 1))
        yield config._replace(mc=mc(room // nr), shares_inputs=True)
        yield config._replace(mc=mc(room // nr, problem.threads))


def _gradient_config(target: Target, m: int, gradient: Layout) -> Config:
    """A config with the cheapest register tile for a weight gradient's GEMM."""
    options, model = Float32.register_tiles(target, m, gradient), CostModel(target)
    return _config(min(options, key=lambda each: model.gradient_step(each, m, gradient.vectors)))


def _direct_gradient(problem: Problem, gradient: Layout) -> Config:
    m, threads = problem.result.pixels, problem.threads
    m_splits = ceil_div(problem.result.nbytes, problem.target.l2_bytes // 4)  # so that a task's sums stay in L2
    k_splits = max(1, min(ceil_div(2 * threads, m_splits), gradient.total_rows, gradient.pixels // 256))
    m_splits = min(m_splits if m_splits * k_splits % threads == 0 else round_up(m_splits, threads), m)
    return _gradient_config(problem.target, m, gradient)._replace(m_splits=m_splits, k_splits=k_splits)


def _winograd_gradients(problem: Problem, gradient: Layout) -> Iterator[Config]:
    source = problem.source
    mc = round_up(ceil_div(source.padded, ceil_div(source.padded, 48)), source.lanes)
    config = _gradient_config(problem.target, mc, gradient)._replace(mc=mc)

    def splits(total: int, unit: int) -> list[int]:
        """The numbers of pieces that come of cutting `total` into 1, 2, 4 or 8, in whole units."""
        return sorted({ceil_div(total, round_up(ceil_div(total, pieces), unit)) for pieces in (1, 2, 4, 8)})

    options = _winograd_tiles(problem, gradient), splits(source.padded, mc), splits(gradient.padded, config.nr)
    for (height, width), m_splits, n_splits in itertools.product(*options):
        tiles = gradient.samples * ceil_div(gradient.height, height) * ceil_div(gradient.width, width)
        k = ceil_div(tiles, ceil_div(problem.threads, m_splits * n_splits))
        split = config._replace(m_splits=m_splits, n_splits=n_splits, k_splits=ceil_div(tiles, k))
        for kc in sorted({ceil_div(k, ceil_div(k, most)) for most in (12, 20, 32, 64, 128)}):
            yield split._replace(tile_height=height, tile_width=width, kc=kc)
