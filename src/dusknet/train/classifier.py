"""Training pictures for a classifier: random crops, recoloured, and blended, patched or tiled with others."""

import functools
import math
from collections import Counter
from typing import Any

import numpy as np

from dusknet.data.datasets import Classed
from dusknet.evaluate.classifier import score_classifier
from dusknet.graph.ops import Array
from dusknet.layers.resampling import Crop
from dusknet.model import Model
from dusknet.train.augment import Random, blurred, quadrants, scaling, with_noise
from dusknet.train.tasks import PictureTask
from dusknet.train.team import Team
from dusknet.vision.fit import Size


class ClassifierTask(PictureTask[Classed]):
    metric: str | None = "top1"

    def score(self, model: Model, team: Team) -> float:
        confused = sum(
            team.gather(lambda: score_classifier(model, self.valid_share(team)).confused), Counter[tuple[int, int]]()
        )
        return sum(confused[index, index] for index in range(len(self.names))) / confused.total()

    def make(self, sample: Classed, number: int, seed: int, size: Size, mixed: bool) -> tuple[Array, Array]:
        random = np.random.default_rng([seed, 3, number])
        pixels, truth = self._crop(random, sample, size).copy(), np.zeros(len(self.names))
        truth[sample.class_id] = 1
        ways = [way for way in ("cutmix", "mosaic") if self.setting(way)] or ["mixup"] * bool(self.setting("mixup"))
        way = random.choice(ways) if mixed and ways else None
        if way == "mixup":  # Zhang et al.
            other = self.any_other(random)
            pixels = (np.add(pixels, self._crop(random, other, size), dtype=np.uint16) // 2).astype(np.uint8)
            truth[sample.class_id] -= 0.5
            truth[other.class_id] += 0.5
        elif way:
            for left, top, right, bottom in quadrants(random, size)[1:] if way == "mosaic" else [_patch(random, size)]:
                other, share = self.any_other(random), (right - left) * (bottom - top) / math.prod(size)
                pixels[top:bottom, left:right] = self._crop(random, other, size)[top:bottom, left:right]
                truth[sample.class_id] -= share
                truth[other.class_id] += share
        smoothing = self.setting("label_smooth_eps")
        return pixels, truth * (1 - smoothing) + (1 - truth) * smoothing / max(1, len(truth) - 1)

    @functools.cached_property
    def _changes(self) -> dict[str, Any]:
        """Older cfgs give these in a [crop] layer."""
        keys = ("flip", "angle", "saturation", "exposure", "hue", "gaussian_noise")
        changes = {key: self.setting(key) for key in keys}
        if isinstance(self.architecture.layers[0], Crop):
            stated = self.architecture.sections[0].options
            changes |= {key: self.architecture.setting(0, key) for key in keys[:4] if key in stated}
        return changes

    def _crop(self, random: Random, sample: Classed, size: Size) -> Array:
        """The short side is scaled to between min_crop and max_crop, and the canvas lies anywhere on the result."""
        source, changes = self.library[sample.path], self._changes
        picture, canvas = np.array(source.size), np.array(size)
        least = self.setting("min_crop") or size[0]
        zoom = random.uniform(least, max(least, self.setting("max_crop") or 2 * size[0])) / size[0]
        scale = np.array([scaling(random, self.setting("aspect")), 1])
        scale *= zoom * max(canvas / (picture * scale))
        slack = ((picture * scale - canvas) / 2).clip(0)
        angle = math.radians(random.uniform(-abs(changes["angle"]), abs(changes["angle"])))
        mirror = -1 if changes["flip"] and random.random() < 0.5 else 1
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * [mirror, 1]
        centre = picture / 2 + random.uniform(-slack, slack) / scale
        linear = turn / scale[:, None]
        image = source.render(
            size, np.column_stack([linear, centre - linear @ canvas / 2]), random, changes.__getitem__
        )
        if self.setting("blur") and random.random() < 0.25:
            image = blurred(image, 17 if self.setting("blur") == 1 else self.setting("blur"))
        return with_noise(image, random, changes.__getitem__)


def _patch(random: Random, size: Size) -> tuple[int, int, int, int]:
    """Yun et al., "CutMix"."""
    width, height = (round(side * random.uniform(0.3, 0.8)) for side in size)
    left, top = int(random.integers(size[0] - width + 1)), int(random.integers(size[1] - height + 1))
    return left, top, left + width, top + height
