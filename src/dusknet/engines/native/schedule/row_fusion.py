"""Row fusion: several steps run on one band of rows after another, so that the maps between them stay in L2.

Those maps are local: they never exist whole, and a thread holds just the rows of its band. The halo, which is the rows
that a window shares with the band before, is kept if the same task did that band, and is otherwise computed again.
This helps where maps are large and their arithmetic is small, as in depthwise networks, and it saves a barrier a step.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from dusknet.engines.native.codegen.dtypes import LINE_BYTES
from dusknet.engines.native.kernels import Access, Layout, ceil_div, round_up
from dusknet.engines.native.kernels.base import ARENA, SCRATCH, total_bytes
from dusknet.engines.native.kernels.elementwise import Memmove
from dusknet.engines.native.schedule.arena import assign_offsets
from dusknet.engines.native.schedule.memory import Address, Buffer
from dusknet.engines.native.schedule.plan import AnyStep, Call, Stage, Step
from dusknet.engines.native.tuning.cost_model import CostModel

RowRange = tuple[int, int]
Band = list[RowRange]
"""The rows that each of the fused steps computes."""

_MEMMOVE = Memmove()


class FusableStep(NamedTuple):
    """A step that can compute any band of its rows, with what row fusion needs to know about it."""

    step: Step
    written: Buffer
    result: Layout
    cycles: float
    maps: list[tuple[Buffer, Access]]
    weight_bytes: int


def fusable(step: AnyStep, model: CostModel) -> FusableStep | None:
    if not isinstance(step, Step) or not (accesses := step.kernel.accesses()):
        return None
    pairs = list(zip((buffer for buffer, _ in step.operands), accesses, strict=True))
    ((written, result),) = ((buffer, access.layout) for buffer, access in pairs if access and access.writes)
    maps = [(buffer, access) for buffer, access in pairs if access and buffer.region == ARENA]
    weight_bytes = sum(buffer.nbytes for buffer, access in pairs if not access)
    return FusableStep(step, written, result, model.cycles(step.kernel), maps, weight_bytes)


class RowFusion:
    """Consecutive steps as one stage. `local` has the buffers that no other step uses."""

    def __init__(self, steps: list[FusableStep], local: set[Buffer], model: CostModel) -> None:
        self._steps, self._local, self._model = steps, {buffer for buffer in local if buffer.region == ARENA}, model
        room = model.target.l2_bytes * 3 // 4
        largest = max(sum(access.layout.nbytes for _, access in step.maps) for step in steps)
        self._bands = round_up(ceil_div(largest, room), model.threads)
        self._fewest_rows = min(step.result.total_rows for step in steps)
        """Bands are cut between the rows of the shortest map, so that a map and its pooling are cut alike."""
        self.cycles: float | None = None
        """The stage's time, or None if the steps do not fit the cache together."""
        if len(steps) == 1 or (self._bands <= self._fewest_rows and sum(step.weight_bytes for step in steps) <= room):
            self.cycles, self._tasks = min(self._options())

    def _options(self) -> Iterator[tuple[float, int]]:
        """Pairs of cycles and a number of tasks: a task for each band, or one for each thread's run of bands."""
        steps, threads, bands, prices = self._steps, self._model.threads, self._bands, self._model.prices
        shared = {b: access.layout.nbytes for step in steps for b, access in step.maps if b not in self._local}
        half_l2 = self._model.target.l2_bytes // 2
        traffic = sum(n * (prices.l2_byte if n < threads * half_l2 else prices.l3_byte) for n in shared.values())
        rest = traffic / threads + (prices.barrier if threads > 1 else 0)
        if len(steps) == 1:
            yield steps[0].cycles / threads + rest, bands
            return

        def work(first: int, last: int) -> float:
            pairs = zip(steps, self._band(first, last), strict=True)
            return sum(step.cycles * max(0, bottom - top) / step.result.total_rows for step, (top, bottom) in pairs)

        share, cut = bands // threads, max(1, bands // 2 - 1)  # the very middle may lie between two samples
        unbroken = work(threads // 2 * share, (threads // 2 + 1) * share) + rest
        if share == 1:
            yield unbroken, bands
            return
        # Each cut within a thread's run of bands costs a halo, which is either computed again or copied.
        yield unbroken + (share - 1) * work(cut, cut), bands
        halos = self._halos(self._band(cut - 1, cut))
        halo_bytes = sum(self._pitch[b] * b.dtype.itemsize * (stop - start) for b, (start, stop) in halos.items())
        if 0 < halo_bytes <= half_l2:
            yield unbroken + (share - 1) * halo_bytes * prices.l2_byte, threads

    @functools.cached_property
    def _pitch(self) -> dict[Buffer, int]:
        """Elements from one row of each map to the next."""
        return {b: access.layout.width * access.layout.stride for step in self._steps for b, access in step.maps}

    def _band(self, first: int, last: int) -> Band:
        """The bands in range(first, last) merged into one: the rows that each step must compute, halos included."""
        needed: dict[Buffer, RowRange] = {}
        band, fewest = [], self._fewest_rows
        top, bottom = fewest * first // self._bands, fewest * last // self._bands
        for step in reversed(self._steps):
            rows = (step.result.total_rows * top // fewest, step.result.total_rows * bottom // fewest)
            if step.written in needed:
                rows = needed[step.written] if step.written in self._local else _hull(rows, needed[step.written])
            band.append(rows)
            for buffer, access in step.maps:
                if not access.writes:
                    read = access.rows(*rows, step.result)
                    needed[buffer] = _hull(read, needed.get(buffer, read))
        return band[::-1]

    def _held(self, band: Band) -> dict[Buffer, RowRange]:
        """The rows of each local map that a band reads or writes, or that a step with nothing to do will read next."""
        held: dict[Buffer, RowRange] = {}
        for step, (top, bottom) in zip(self._steps, band, strict=True):
            top = min(top, step.result.total_rows - 1)
            for buffer, access in step.maps:
                if buffer in self._local:
                    rows = access.rows(top, max(bottom, top + 1), step.result)
                    held[buffer] = _hull(rows, held.get(buffer, rows))
        return held

    def _halos(self, band: Band) -> dict[Buffer, RowRange]:
        """The rows of each local map that both a band and the next one need."""
        before, after = self._held(band), self._held([(bottom, bottom) for _, bottom in band])
        return {b: (after[b][0], before[b][1]) for b in before if after[b][0] < before[b][1]}

    def _bands_of(self, task: int) -> list[Band]:
        """A task's bands, in which each step goes on from the row where it stopped in the band before."""
        share = self._bands // self._tasks
        reached = [self._band(task * share, task * share + count + 1) for count in range(share)]
        pairs = (zip(*pair, strict=True) for pair in itertools.pairwise(reached))
        return [reached[0], *([(start, stop) for (_, start), (_, stop) in pair] for pair in pairs)]

    def stage(self) -> Stage:
        """The stage's calls. Each local map moves to a line buffer, in scratch, that holds one band of it."""
        tasks = [self._bands_of(task) for task in range(self._tasks)]
        held = [self._held(band) for bands in tasks for band in bands]
        heights = {b: max(rows[b][1] - rows[b][0] for rows in held) for b in held[0]}
        line_buffers = {b: Buffer(self._pitch[b] * height, b.dtype, SCRATCH) for b, height in heights.items()}
        uses = [[line_buffers[b] for b, _ in step.maps if b in line_buffers] for step in self._steps]
        with_halos = [line_buffers[b] for bands in tasks for band in bands[:-1] for b in self._halos(band)]
        kernel_scratch = round_up(max(total_bytes(step.step.kernel.scratch) for step in self._steps), LINE_BYTES)
        scratch = assign_offsets([with_halos, *uses, with_halos], kernel_scratch)
        calls = [[c for band in task for c in self._calls(band, line_buffers, band is not task[-1])] for task in tasks]
        return Stage([step.step for step in self._steps], calls, scratch)

    def _calls(self, band: Band, line_buffers: dict[Buffer, Buffer], keeps_halos: bool) -> Iterator[Call]:
        """The calls that compute a band, and then move its halos to the start of their line buffers."""
        held = self._held(band)

        def moved(buffer: Buffer, offset: int) -> Address:
            """A local map's row 0 lies as many rows before its line buffer as the band leaves out."""
            if buffer not in line_buffers:
                return Address(buffer, offset)
            return Address(line_buffers[buffer], offset - held[buffer][0] * self._pitch[buffer])

        for (step, *_), (top, bottom) in zip(self._steps, band, strict=True):
            if top < bottom:
                yield Call(step.kernel, step.kernel.band(top, bottom), list(itertools.starmap(moved, step.operands)))
        for buffer, (top, bottom) in self._halos(band).items() if keeps_halos else ():
            bounds = (0, (bottom - top) * self._pitch[buffer] * buffer.dtype.itemsize, 0, 0)
            yield Call(_MEMMOVE, bounds, [moved(buffer, top * self._pitch[buffer]), Address(line_buffers[buffer])])


def _hull(a: RowRange, b: RowRange) -> RowRange:
    return min(a[0], b[0]), max(a[1], b[1])
