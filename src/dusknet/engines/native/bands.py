"""Runs several steps on one band of rows after another, so that the maps between them stay in a core's cache.

Those maps then never exist whole: a thread holds just the rows of its band, and computes again the few
that a window shares with the next band. It pays where maps are large and their arithmetic is small, as
in depthwise networks, and it spares the threads a wait after every step.
"""

from collections.abc import Sequence
from typing import NamedTuple

from dusknet.engines.native.kernels.base import ARENA, SCRATCH, Access, Layout, ceil_div, round_up
from dusknet.engines.native.memory import Address, Buffer, pack
from dusknet.engines.native.plan import AnyStep, Call, Stage, Step
from dusknet.engines.native.target import LINE, Target

Rows = tuple[int, int]

_LONGEST = 9
_WAIT_CYCLES = 2500
_NEAR_FLOATS, _FAR_FLOATS = 16, 4
"""Floats that move in a cycle for a map that fits the threads' own caches, and for one that does not."""


class _Link(NamedTuple):
    """A step, with what the search needs to know about it."""

    step: Step
    written: Buffer
    result: Layout
    cycles: float
    maps: list[tuple[Buffer, Access]]
    weights: int


def stages(steps: Sequence[AnyStep], target: Target, threads: int) -> list[Stage]:
    """Cuts the steps into the stages that take the least time, by dynamic programming."""
    first_use: dict[Buffer, int] = {}
    last_use: dict[Buffer, int] = {}
    for index, step in enumerate(steps):
        for buffer, _ in step.operands:
            first_use.setdefault(buffer, index)
            last_use[buffer] = index
    links = [_link(step) for step in steps]

    best: list[tuple[float, int, _Chain | None]] = [(0, 0, None)]  # for each prefix: cycles, and its last stage
    for stop in range(1, len(steps) + 1):
        options: list[tuple[float, int, _Chain | None]] = []
        run: list[_Link] = []
        for start in range(stop - 1, max(-1, stop - 1 - _LONGEST), -1):
            if (link := links[start]) is None:
                break
            run = [link, *run]
            private = {k.written for k in run if start <= first_use[k.written] and last_use[k.written] < stop}
            chain = _Chain(run, private, target, threads)
            if chain.cycles is None:
                break
            options.append((best[start][0] + chain.cycles, start, chain if len(run) > 1 else None))
        best.append(min(options, key=lambda option: option[0], default=(best[-1][0], stop - 1, None)))

    found, stop = [], len(steps)
    while stop:
        _, stop, chosen = best[stop]
        found.append(chosen.stage() if chosen else _alone(steps[stop], threads))
    return found[::-1]


def _alone(step: AnyStep, threads: int) -> Stage:
    if not isinstance(step, Step):
        return Stage([step], [], 0)
    tasks = [[Call(step.kernel, part, step.operands)] for part in step.kernel.parts(threads)]
    return Stage([step], tasks, step.kernel.scratch)


def _link(step: AnyStep) -> _Link | None:
    if not isinstance(step, Step) or not (accesses := step.kernel.accesses()):
        return None
    pairs = list(zip((buffer for buffer, _ in step.operands), accesses, strict=True))
    ((written, result),) = ((buffer, access.layout) for buffer, access in pairs if access and access.writes)
    maps = [(buffer, access) for buffer, access in pairs if access and buffer.region == ARENA]
    weights = sum(buffer.size for buffer, access in pairs if not access)
    return _Link(step, written, result, step.kernel.cycles, maps, weights)


class _Chain:
    def __init__(self, links: list[_Link], private: set[Buffer], target: Target, threads: int) -> None:
        self._links, self._private = links, {buffer for buffer in private if buffer.region == ARENA}
        self._target, self._threads = target, threads
        room = target.cache // 2
        largest = max(sum(access.floats for _, access in link.maps) for link in links)
        self._bands = round_up(ceil_div(largest, room), threads)
        fits = self._bands <= min(link.result.lines for link in links) and sum(link.weights for link in links) <= room
        self.cycles = self._estimate() if fits or len(links) == 1 else None

    def _estimate(self) -> float:
        links, threads = self._links, self._threads
        if len(links) == 1:
            work = links[0].cycles
        else:
            rows, _ = self._rows(self._bands // 2)
            shares = ((bottom - top) / link.result.lines for link, (top, bottom) in zip(links, rows, strict=True))
            work = self._bands * sum(link.cycles * share for link, share in zip(links, shares, strict=True))
        shared = {b: access.floats for link in links for b, access in link.maps if b not in self._private}
        near = threads * self._target.cache // 2
        traffic = sum(floats / (_NEAR_FLOATS if floats < near else _FAR_FLOATS) for floats in shared.values())
        return (work + traffic) / threads + (_WAIT_CYCLES if threads > 1 else 0)

    def _rows(self, band: int) -> tuple[list[Rows], dict[Buffer, Rows]]:
        """The rows that each step computes for a band, and those of each map that are read."""
        needed: dict[Buffer, Rows] = {}
        computed = []
        for link in reversed(self._links):
            rows = (link.result.lines * band // self._bands, link.result.lines * (band + 1) // self._bands)
            if link.written in needed:
                rows = needed[link.written] if link.written in self._private else _hull(rows, needed[link.written])
            computed.append(rows)
            for buffer, access in link.maps:
                if not access.writes:
                    read = access.lines(*rows, link.result)
                    needed[buffer] = _hull(read, needed.get(buffer, read))
        return computed[::-1], needed

    def stage(self) -> Stage:
        bands = [self._rows(band) for band in range(self._bands)]
        pitch = {b: access.layout.width * access.layout.stride for link in self._links for b, access in link.maps}
        windows = {
            buffer: Buffer(pitch[buffer] * max(needed[buffer][1] - needed[buffer][0] for _, needed in bands), SCRATCH)
            for buffer in self._private
        }
        own = round_up(max(link.step.kernel.scratch for link in self._links), LINE)
        scratch = pack([[windows[b] for b, _ in link.maps if b in windows] for link in self._links], own)

        def task(rows: list[Rows], needed: dict[Buffer, Rows]) -> list[Call]:
            def moved(address: Address) -> Address:
                """A private map starts as many rows before its window as the band leaves out."""
                buffer, offset = address
                if buffer not in windows:
                    return address
                return Address(windows[buffer], offset - needed[buffer][0] * pitch[buffer])

            return [
                Call(step.kernel, step.kernel.band(*some), list(map(moved, step.operands)))
                for (step, *_), some in zip(self._links, rows, strict=True)
            ]

        return Stage([link.step for link in self._links], [task(*band) for band in bands], scratch)


def _hull(a: Rows, b: Rows) -> Rows:
    return min(a[0], b[0]), max(a[1], b[1])
