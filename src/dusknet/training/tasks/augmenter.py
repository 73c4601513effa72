"""Draws the batches that a task plans."""

import itertools
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dusknet.engines.native.warp import Source, warp
from dusknet.graph.ops import Array
from dusknet.training.tasks.augment import BatchPlan
from dusknet.utils.workers import Workers
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Pixels, picture_size, read_picture, with_channels

_CACHE_BYTES = 2 << 30


class Augmenter:
    """Warps and recolours pictures on several threads, and caches the decoded ones while there is room."""

    def __init__(self, channels: int, exif: bool, threads: int) -> None:
        self.channels, self._exif, self._threads = channels, exif, threads
        self._pool = Workers(threads, "dusknet-augment")
        self._cache: dict[Path, Source] = {}
        self._room, self._lock = _CACHE_BYTES, threading.Lock()
        self._sizes: dict[Path, Size] = {}

    def sizes(self, paths: Sequence[Sequence[Path]]) -> Array:
        """The width and height of each picture, as (canvases, views, 2)."""
        new = {path for path in itertools.chain(*paths) if path not in self._sizes}
        self._sizes.update(zip(new, self._pool.map(lambda path: picture_size(path, self._exif), new), strict=True))
        return np.array([[self._sizes[path] for path in row] for row in paths])

    def draw(self, plan: BatchPlan, chosen: range, canvases: Pixels) -> None:
        """Fills `canvases` with the plan's canvases whose indices are `chosen`."""
        is_cached = all(path in self._cache for number in chosen for path in plan.paths[number])
        step = -(-len(chosen) // self._threads) if is_cached else 1  # bounds the pictures decoded at once

        def draw_some(start: int) -> None:
            self._draw(plan, chosen[start : start + step], canvases[start : start + step])

        self._pool.map(draw_some, range(0, len(chosen), step))

    def _draw(self, plan: BatchPlan, chosen: range, canvases: Pixels) -> None:
        some = slice(chosen.start, chosen.stop)
        sources = list(map(self._source, itertools.chain(*plan.paths[some])))
        views = plan.places[some], plan.matrices[some], plan.colourings[some]
        if plan.blended:
            layers = np.empty((2 * len(canvases), *canvases.shape[1:]), np.uint8)
            warp(sources, *views, layers)
            canvases[...] = np.add(layers[::2], layers[1::2], dtype=np.uint16) // 2
        else:
            warp(sources, *views, canvases)
        if plan.retouch:
            for number, canvas in zip(chosen, canvases, strict=True):
                canvas[...] = plan.retouch(number, canvas)

    def _source(self, path: Path) -> Source:
        if (source := self._cache.get(path)) is None:
            pixels = read_picture(path, alpha=self.channels == 4, exif=self._exif)
            source = Source(with_channels(pixels, self.channels))
            with self._lock:
                if path not in self._cache and source.pixels.nbytes <= self._room:
                    self._cache[path], self._room = source, self._room - source.pixels.nbytes
        return source
