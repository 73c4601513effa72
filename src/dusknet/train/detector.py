"""Training pictures for a detector: jittered, flipped, recoloured, and mixed or tiled with others."""

import functools
import zlib
from collections.abc import Sequence

import numpy as np

from dusknet.data.datasets import Boxed
from dusknet.errors import DusknetError
from dusknet.evaluate.detector import score_detector
from dusknet.graph.ops import Array
from dusknet.model import Model
from dusknet.train.augment import Random, blurred, quadrants, scaling, with_noise
from dusknet.train.tasks import PictureTask
from dusknet.train.team import Team
from dusknet.vision.boxes import corners
from dusknet.vision.fit import Size

_RESIZE_PERIOD, _SETTLING = 10, 100
_BACKGROUND_BLUR = 17


class DetectorTask(PictureTask[Boxed]):
    metric: str | None = "map50"
    iou = 0.5

    @functools.cached_property
    def _head(self) -> dict[str, float]:
        """Darknet reads these from the last head."""
        last = max(self.architecture.heads)
        return {key: self.architecture.setting(last, key) for key in ("jitter", "resize", "random", "max")}

    @property
    def largest_scale(self) -> float:
        """0 without `random`."""
        return 1.4 if self._head["random"] == 1 else self._head["random"]

    @property
    def steady(self) -> bool:
        return not self.largest_scale

    def score(self, model: Model, team: Team) -> float:
        scores, *others = team.gather(lambda: score_detector(model, self.valid_share(team), self.iou))
        for other in others:
            scores.extend(other)
        return float(scores.report()[f"map{round(100 * self.iou)}"])

    def size_at(self, seed: int, iteration: int) -> Size:
        """Under `random`, a new size every ten iterations; at the end the cfg's own, for batch norm to settle on."""
        most = self.largest_scale
        if not most or iteration > self.setting("max_batches") - _SETTLING:
            return self.size
        factor = scaling(np.random.default_rng([seed, 2, (iteration - 1) // _RESIZE_PERIOD]), most)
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
        try:
            self.architecture.specs_at(size)
        except DusknetError:
            return False
        return True

    def collate(self, truths: Sequence[Array]) -> Array:
        longest = max(1, *map(len, truths))
        padded = np.zeros((len(truths), longest, truths[0].shape[1]))
        for rows, truth in zip(padded, truths, strict=True):
            rows[: len(truth)] = truth
        return padded

    def make(self, sample: Boxed, number: int, seed: int, size: Size, mixed: bool) -> tuple[Array, Array]:
        random = np.random.default_rng([seed, 3, number])

        def stream(number_of_stream: int, differs: str) -> Random:
            """The two pictures of a contrastive pair differ only in what the cfg allows."""
            shared = self.setting("contrastive") and not self.setting(differs)
            return np.random.default_rng([seed, number_of_stream, number // 2]) if shared else random

        view = functools.partial(self._view, stream(4, "contrastive_jit_flip"), stream(5, "contrastive_color"), size)
        whole = (0, 0, *size)
        if mixed and self.setting("mosaic"):
            places = quadrants(random, size)
            pieces = [
                view(s, place)
                for s, place in zip([sample, *(self.any_other(random) for _ in range(3))], places, strict=True)
            ]
            pixels = np.vstack([np.hstack([piece[0] for piece in row]) for row in (pieces[:2], pieces[2:])])
        elif mixed and self.setting("mixup"):
            pieces = [view(sample, whole), view(self.any_other(random), whole)]
            pixels = (np.add(pieces[0][0], pieces[1][0], dtype=np.uint16) // 2).astype(np.uint8)
        else:
            pieces = [view(sample, whole)]
            pixels = pieces[0][0]
        truth = random.permutation(np.vstack([piece[1] for piece in pieces]))
        return pixels, truth[: int(self._head["max"])]

    def _window(self, random: Random, picture: Size, size: Size) -> tuple[Array, Array]:
        """The corner and size of the part of the picture that fills the canvas. It may overhang."""
        jitter, resize = self._head["jitter"], max(self._head["resize"], 1e-3)
        zoom = max(resize, 1 / resize)
        insets = random.uniform(-abs(jitter), abs(jitter), (2, 2))
        insets += random.uniform((1 - zoom) / 2, (1 - 1 / zoom) / 2 if resize >= 1 else 0, (2, 1))
        insets *= (insets.sum(0) < 0.95).all()  # too little would be left
        extent = np.array(picture) * (1 - insets.sum(0))
        corner = np.array(picture) * insets[0]
        if self.architecture.net.letter_box:
            margin = np.multiply(size, max(np.divide(picture, size))) - picture
            corner, extent = corner - margin / 2, extent + margin
        return corner, extent

    def _view(
        self, shape: Random, colour: Random, size: Size, sample: Boxed, place: tuple[int, int, int, int]
    ) -> tuple[Array, Array]:
        """The pixels of one rectangle of the canvas, and the truth in it."""
        source, (low, high) = self.library[sample.path], np.reshape(place, (2, 2))
        corner, extent = self._window(shape, source.size, size)
        scale = np.divide(size, extent)  # canvas = picture * scale + shift
        shift = -corner * scale
        if self.setting("flip") and shape.random() < 0.5:
            scale[0], shift[0] = -scale[0], size[0] - shift[0]
        # In a mosaic, the view slides until its own edge, or its picture's, lies on the seam.
        start, end = np.sort([shift, shift + scale * source.size], 0).clip(0, size)
        shift += np.where(low > 0, low - start, np.where(high < size, high - end, 0))

        matrix = np.column_stack([np.diag(1 / scale), (low - shift) / scale])
        image = source.render(tuple((high - low).tolist()), matrix, colour, self.setting)
        points = corners(sample.labels[:, 1:]).clip(0, 1).reshape(-1, 2, 2) * source.size * scale + shift
        points = np.sort(points, 1).clip(low, high)
        sizes = points[:, 1] - points[:, 0]
        tracks = (zlib.crc32(bytes(sample.path)) + np.arange(len(points))) % 2**24  # exact in float32
        kept = sizes.min(1, initial=np.inf) >= 1
        truth = np.column_stack([points.mean(1) / size, sizes / size, sample.labels[:, 0], tracks])[kept]

        if (window := self.setting("blur")) and (mode := colour.integers(3)):
            window = min(window, int(sizes[kept].min(initial=8 * window)) // 8)  # small objects must survive
            if mode == 1 or self.setting("blur") == 1:
                image = blurred(
                    image, _BACKGROUND_BLUR, [*map(tuple, (points[kept] - low).reshape(-1, 4).round().astype(int))]
                )
            elif window > 1:
                image = blurred(image, window)
        return with_noise(image, colour, self.setting), truth
