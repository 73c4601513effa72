"""Training pictures for a detector: jittered, flipped, recoloured, and mixed or tiled with others."""

import functools
import math
import zlib
from collections.abc import Sequence

import numpy as np

from dusknet.data.datasets import DetectorSample
from dusknet.errors import DusknetError, warn
from dusknet.evaluation.detector import score_detector
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.training.distributed.process_group import ProcessGroup
from dusknet.training.tasks.augment import (
    BatchPlan,
    Random,
    blurred,
    colourings,
    quadrants,
    scaling,
    whole,
    with_noise,
    within,
)
from dusknet.training.tasks.base import PictureTask, Report
from dusknet.vision.boxes import corners
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Pixels

_RESIZE_PERIOD, _SETTLING = 10, 100
_BACKGROUND_BLUR = 17


class DetectorTask(PictureTask[DetectorSample]):
    """Trains on pictures with boxes, and scores mAP."""

    metric: str | None = "map50"
    iou = 0.5
    _has_warned_of_max = False

    @functools.cached_property
    def _head(self) -> dict[str, float]:
        """The augmentation settings that Darknet reads from the last head."""
        last = max(self.architecture.heads)
        return {key: self.architecture.setting(last, key) for key in ("jitter", "resize", "random")}

    @functools.cached_property
    def _most_boxes(self) -> float:
        """The last head's `max`. Without that key every box is kept, where Darknet keeps 200."""
        last = max(self.architecture.heads)
        return self.architecture.setting(last, "max") if "max" in self.architecture.sections[last].options else math.inf

    def _warn_of_max(self) -> None:
        """Says once that `max` drops boxes from combined pictures. The dataset's check names single pictures."""
        if not self._has_warned_of_max:
            self._has_warned_of_max = True
            line = self.architecture.sections[max(self.architecture.heads)].options["max"]
            warn(f"{line.place}: max={line.text} drops boxes where pictures are combined; remove it to keep them all")

    @property
    def largest_scale(self) -> float:
        """The most that `random` scales the input's sides by; 0 without it."""
        return 1.4 if self._head["random"] == 1 else self._head["random"]

    @property
    def has_fixed_size(self) -> bool:
        return not self.largest_scale

    @property
    def scoring(self) -> tuple[object, ...]:
        return *super().scoring, self.iou

    def report(self, model: Model, group: ProcessGroup) -> Report:
        scores, *others = group.all_gather(lambda: score_detector(model, self.valid_shard(group), self.iou))
        for other in others:
            scores.extend(other)
        figures = scores.report()
        return Report(figures[f"map{round(100 * self.iou)}"], figures)

    def size_at(self, seed: int, iteration: int) -> Size:
        """Under `random`, a new size every ten iterations; at the end the cfg's own, for batch norm to settle on."""
        most = self.largest_scale
        if not most or iteration > self.setting("max_batches") - _SETTLING:
            return self.size
        factor = float(scaling(np.random.default_rng([seed, 2, (iteration - 1) // _RESIZE_PERIOD]), most))
        step = max(1, self.setting("resize_step"))
        while step <= max(self.size):
            size = (
                max(1, round(factor * self.size[0] / step)) * step,
                max(1, round(factor * self.size[1] / step)) * step,
            )
            if self._takes(size):
                return size
            step *= 2
        return self.size

    def _takes(self, size: Size) -> bool:
        """Whether the network runs at that input size."""
        try:
            self.architecture.specs_at(size)
        except DusknetError:
            return False
        return True

    def plan(self, samples: Sequence[DetectorSample], random: Random, size: Size) -> BatchPlan:
        count, mixed = len(samples), random.random() < 0.5
        tiled = mixed and "mosaic" in self.mixing
        blended = mixed and "mixup" in self.mixing
        places = quadrants(random, size, count) if tiled else whole(size, count, 1 + blended)
        shown = self.with_others(samples, places.shape[1], random)
        paths = [[sample.path for sample in row] for row in shown]
        pictures = self.augmenter.sizes(paths)
        scale, shift = self._placements(random, pictures, places, size)
        matrices = np.concatenate([np.eye(2) / scale[..., None], (-shift / scale)[..., None]], -1)
        colours = self._paired(colourings(random, self.setting, places.shape[:2]), "contrastive_color")
        seeds = self._paired(random.integers(2**63, size=count), "contrastive_color")
        truth = self._truth(random, shown, places, pictures * scale, shift, size)

        def retouch(number: int, pixels: Pixels) -> Pixels:
            own = np.random.default_rng(seeds[number])
            return with_noise(self._blurred(pixels, truth[number], own), own, self.setting)

        wanted = self.setting("blur") or self.setting("gaussian_noise")
        return BatchPlan(paths, places, matrices, colours, truth, blended, retouch if wanted else None)

    def _paired(self, drawn: Array, unless: str) -> Array:
        """Gives both pictures of a contrastive pair the same random values, unless the key `unless` is set."""
        shared = self.setting("contrastive") and not self.setting(unless)
        return drawn[np.arange(len(drawn)) // 2 * 2] if shared else drawn

    def _windows(self, random: Random, pictures: Array, size: Size) -> tuple[Array, Array]:
        """The corner and size of the part of each picture that would fill the canvas. It may overhang."""
        shape, resize = pictures.shape[:2], max(self._head["resize"], 1e-3)
        zoom = max(resize, 1 / resize)
        insets = within(random, self._head["jitter"], (*shape, 2, 2))
        insets += random.uniform((1 - zoom) / 2, (1 - 1 / zoom) / 2 if resize >= 1 else 0, (*shape, 2, 1))
        insets *= (insets.sum(2, keepdims=True) < 0.95).all(3, keepdims=True)  # too little would be left
        insets = self._paired(insets, "contrastive_jit_flip")
        corner, extent = pictures * insets[:, :, 0], pictures * (1 - insets.sum(2))
        if self.architecture.net.letter_box:
            margin = size * (pictures / size).max(-1, keepdims=True) - pictures
            corner, extent = corner - margin / 2, extent + margin
        return corner, extent

    def _placements(self, random: Random, pictures: Array, places: Array, size: Size) -> tuple[Array, Array]:
        """Each view's scale and shift, which take a point of its picture to the canvas."""
        corner, extent = self._windows(random, pictures, size)
        scale, shift = size / extent, -corner * size / extent
        if self.setting("flip"):
            flipped = self._paired(random.random(places.shape[:2]) < 0.5, "contrastive_jit_flip")
            scale[flipped, 0], shift[flipped, 0] = -scale[flipped, 0], size[0] - shift[flipped, 0]
        # In a mosaic, a view slides until its own edge, or its picture's, lies on the seam.
        low, high = places[..., :2], places[..., 2:]
        start, end = np.sort([shift, shift + scale * pictures], 0).clip(0, size)
        return scale, shift + np.where(low > 0, low - start, np.where(high < size, high - end, 0))

    def _truth(
        self, random: Random, shown: list[list[DetectorSample]], places: Array, extent: Array, shift: Array, size: Size
    ) -> Array:
        """Each canvas's boxes, shuffled. A picture spans `extent` on its canvas, from `shift` on."""
        samples = [sample for row in shown for sample in row]
        labels = np.concatenate([sample.labels for sample in samples])
        view = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
        extent, shift, places = (array.reshape(len(samples), -1, 2)[view] for array in (extent, shift, places))
        points = corners(labels[:, 1:]).clip(0, 1).reshape(-1, 2, 2) * extent + shift
        points = np.sort(points, 1).clip(places[:, :1], places[:, 1:])
        sides = points[:, 1] - points[:, 0]
        hashes = np.array([zlib.crc32(bytes(sample.path)) for sample in samples])
        tracks = (hashes[view] + _ranks(view)) % 2**24  # exact in float32
        boxes = np.column_stack([points.mean(1) / size, sides / size, labels[:, 0], tracks])

        canvas, visible = view // len(shown[0]), random.permutation(np.flatnonzero(sides.min(1) >= 1))
        order = visible[np.argsort(canvas[visible], kind="stable")]
        rank = _ranks(canvas[order])
        kept = rank < self._most_boxes
        if len(shown[0]) > 1 and not kept.all():
            self._warn_of_max()
        longest = 1 + int(rank[kept].max(initial=0))
        truth = np.zeros((len(shown), max(8, 1 << (longest - 1).bit_length()) if self.for_gpu else longest, 6))
        truth[canvas[order[kept]], rank[kept]] = boxes[order[kept]]
        return truth

    def _blurred(self, pixels: Pixels, truth: Array, random: Random) -> Pixels:
        """Under `blur`, blurs nothing, the background or everything, with equal chances."""
        if not (window := self.setting("blur")) or not (mode := random.integers(3)):
            return pixels
        boxes = truth[truth[:, 2] > 0, :4] * np.tile(pixels.shape[1::-1], 2)
        if mode == 1 or window == 1:
            return blurred(pixels, _BACKGROUND_BLUR, [*map(tuple, corners(boxes).round().astype(int).tolist())])
        window = min(window, int(boxes[:, 2:].min(initial=8 * window)) // 8)  # small objects must survive
        return blurred(pixels, window) if window > 1 else pixels


def _ranks(groups: Array) -> Array:
    """Each entry's place among its equals, in a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)
