"""Runs several steps on one band of rows after another, so that the maps between them stay in a core's cache.

Those maps then never exist whole: a thread holds just the rows of its band. The few that a window shares with the
band before are kept if the same task did that band, and else computed again. It pays where maps are large and their
arithmetic is small, as in depthwise networks, and it spares the threads a wait after every step.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from dusknet.engines.native.codegen.target import LINE, Target
from dusknet.engines.native.kernels.base import ARENA, SCRATCH, Access, Layout, ceil_div, round_up
from dusknet.engines.native.kernels.elementwise import Move
from dusknet.engines.native.schedule.memory import Address, Buffer, pack
from dusknet.engines.native.schedule.plan import AnyStep, Call, Stage, Step

Rows = tuple[int, int]
Band = list[Rows]
"""The rows that each step of a chain computes."""

_WAIT_CYCLES = 2500
_NEAR_FLOATS, _FAR_FLOATS = 16, 2
"""Floats that move in a cycle for a map that fits the threads' own caches, and for one that does not."""
_MOVE = Move()


class Link(NamedTuple):
    """A step, with what the search needs to know about it."""

    step: Step
    written: Buffer
    result: Layout
    cycles: float
    maps: list[tuple[Buffer, Access]]
    weights: int


def link_of(step: AnyStep) -> Link | None:
    if not isinstance(step, Step) or not (accesses := step.kernel.accesses()):
        return None
    pairs = list(zip((buffer for buffer, _ in step.operands), accesses, strict=True))
    ((written, result),) = ((buffer, access.layout) for buffer, access in pairs if access and access.writes)
    maps = [(buffer, access) for buffer, access in pairs if access and buffer.region == ARENA]
    weights = sum(buffer.size for buffer, access in pairs if not access)
    return Link(step, written, result, step.kernel.cycles, maps, weights)


class Chain:
    def __init__(self, links: list[Link], private: set[Buffer], target: Target, threads: int) -> None:
        self._links, self._private = links, {buffer for buffer in private if buffer.region == ARENA}
        self._target, self._threads = target, threads
        room = target.cache * 3 // 4
        largest = max(sum(access.floats for _, access in link.maps) for link in links)
        self._bands = round_up(ceil_div(largest, room), threads)
        self._fewest_lines = min(link.result.lines for link in links)
        """Bands are cut between those, so that a map and its pooling are cut in the same places."""
        fits = self._bands <= self._fewest_lines and sum(link.weights for link in links) <= room
        self.cycles: float | None = None
        if fits or len(links) == 1:
            self.cycles, self._tasks = min(self._options())

    def _options(self) -> Iterator[tuple[float, int]]:
        """Cycles, and the number of tasks: a band for each, or a thread's share of them."""
        links, threads, bands = self._links, self._threads, self._bands
        shared = {b: access.floats for link in links for b, access in link.maps if b not in self._private}
        near = threads * self._target.cache // 2
        traffic = sum(floats / (_NEAR_FLOATS if floats < near else _FAR_FLOATS) for floats in shared.values())
        rest = traffic / threads + (_WAIT_CYCLES if threads > 1 else 0)
        if len(links) == 1:
            yield links[0].cycles / threads + rest, bands
            return

        def work(first: int, last: int) -> float:
            pairs = zip(links, self._rows(first, last), strict=True)
            return sum(link.cycles * max(0, bottom - top) / link.result.lines for link, (top, bottom) in pairs)

        share, cut = bands // threads, max(1, bands // 2 - 1)  # the very middle may lie between two samples
        unbroken = work(threads // 2 * share, (threads // 2 + 1) * share) + rest
        if share == 1:
            yield unbroken, bands
            return
        # Each cut within a thread's share costs the rows that lie on both sides: computed again, or else copied.
        yield unbroken + (share - 1) * work(cut, cut), bands
        rows = self._kept(self._rows(cut - 1, cut))
        kept = sum(self._pitch[buffer] * (stop - start) for buffer, (start, stop) in rows.items())
        if 0 < kept <= self._target.cache // 2:
            yield unbroken + (share - 1) * kept / _NEAR_FLOATS, threads

    @functools.cached_property
    def _pitch(self) -> dict[Buffer, int]:
        return {b: access.layout.width * access.layout.stride for link in self._links for b, access in link.maps}

    def _rows(self, first: int, last: int) -> Band:
        """A range of bands, taken as one."""
        needed: dict[Buffer, Rows] = {}
        computed, fewest = [], self._fewest_lines
        top, bottom = fewest * first // self._bands, fewest * last // self._bands
        for link in reversed(self._links):
            rows = (link.result.lines * top // fewest, link.result.lines * bottom // fewest)
            if link.written in needed:
                rows = needed[link.written] if link.written in self._private else _hull(rows, needed[link.written])
            computed.append(rows)
            for buffer, access in link.maps:
                if not access.writes:
                    read = access.lines(*rows, link.result)
                    needed[buffer] = _hull(read, needed.get(buffer, read))
        return computed[::-1]

    def _held(self, computed: Band) -> dict[Buffer, Rows]:
        """The rows of each private map that are read or written, or that a step with nothing to do will read next."""
        held: dict[Buffer, Rows] = {}
        for link, (top, bottom) in zip(self._links, computed, strict=True):
            top = min(top, link.result.lines - 1)
            for buffer, access in link.maps:
                if buffer in self._private:
                    rows = access.lines(top, max(bottom, top + 1), link.result)
                    held[buffer] = _hull(rows, held.get(buffer, rows))
        return held

    def _kept(self, computed: Band) -> dict[Buffer, Rows]:
        """The rows of private maps that the next band needs too."""
        before, after = self._held(computed), self._held([(bottom, bottom) for _, bottom in computed])
        return {b: (after[b][0], before[b][1]) for b in before if after[b][0] < before[b][1]}

    def _bands_of(self, task: int) -> list[Band]:
        """Each step goes on from where it stopped in the band before."""
        share = self._bands // self._tasks
        reached = [self._rows(task * share, task * share + count + 1) for count in range(share)]
        following = (
            [(start, stop) for (_, start), (_, stop) in zip(*pair, strict=True)] for pair in itertools.pairwise(reached)
        )
        return [reached[0], *following]

    def stage(self) -> Stage:
        tasks = [self._bands_of(task) for task in range(self._tasks)]
        held = [self._held(band) for bands in tasks for band in bands]
        windows = {b: Buffer(self._pitch[b] * max(rows[b][1] - rows[b][0] for rows in held), SCRATCH) for b in held[0]}
        uses = [[windows[b] for b, _ in link.maps if b in windows] for link in self._links]
        lasting = [windows[b] for bands in tasks for band in bands[:-1] for b in self._kept(band)]
        own = round_up(max(link.step.kernel.scratch for link in self._links), LINE)
        scratch = pack([lasting, *uses, lasting], own)

        def calls(bands: list[Band]) -> Iterator[Call]:
            for band in bands:
                yield from self._compute(band, windows)
                if band is not bands[-1]:
                    yield from self._keep(band, windows)

        return Stage([link.step for link in self._links], [list(calls(bands)) for bands in tasks], scratch)

    def _compute(self, band: Band, windows: dict[Buffer, Buffer]) -> Iterator[Call]:
        held = self._held(band)

        def moved(address: Address) -> Address:
            """A private map starts as many rows before its window as the band leaves out."""
            buffer, offset = address
            if buffer not in windows:
                return address
            return Address(windows[buffer], offset - held[buffer][0] * self._pitch[buffer])

        for (step, *_), (top, bottom) in zip(self._links, band, strict=True):
            if top < bottom:
                yield Call(step.kernel, step.kernel.band(top, bottom), list(map(moved, step.operands)))

    def _keep(self, band: Band, windows: dict[Buffer, Buffer]) -> Iterator[Call]:
        """Moves the rows that the next band needs to the start of their windows."""
        held = self._held(band)
        for buffer, (top, bottom) in self._kept(band).items():
            window, pitch = windows[buffer], self._pitch[buffer]
            source = Address(window, (top - held[buffer][0]) * pitch)
            yield Call(_MOVE, (0, (bottom - top) * pitch, 0, 0), [source, Address(window)])


def _hull(a: Rows, b: Rows) -> Rows:
    return min(a[0], b[0]), max(a[1], b[1])
