"""Training pictures for a classifier: random crops, recoloured, and blended, patched or tiled with others."""

import functools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from dusknet.data.datasets import ClassifierSample
from dusknet.evaluation.classifier import score_classifier
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.layers.resampling import Crop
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
from dusknet.vision.fit import Size
from dusknet.vision.pictures import Pixels


class ClassifierTask(PictureTask[ClassifierSample]):
    """Trains on pictures with one class each, and scores top-1 accuracy."""

    metric: str | None = "top1"

    def report(self, model: Model, group: ProcessGroup) -> Report:
        confused = sum(
            group.all_gather(lambda: score_classifier(model, self.valid_shard(group)).confused),
            Counter[tuple[int, int]](),
        )
        top_1 = sum(confused[index, index] for index in range(len(self.names))) / confused.total()
        return Report(top_1, {"top1": top_1, "pictures": confused.total()})

    def plan(self, samples: Sequence[ClassifierSample], random: Random, size: Size) -> BatchPlan:
        count, augmentation = len(samples), self._augmentation.__getitem__
        way = random.choice(self.mixing) if self.mixing and random.random() < 0.5 else None
        places = quadrants(random, size, count) if way == "mosaic" else whole(size, count, 1 + bool(way))
        if way == "cutmix":
            places[:, 1] = _patches(random, size, count)
        shown = self.with_others(samples, places.shape[1], random)
        paths = [[sample.path for sample in row] for row in shown]
        matrices = self._crops(random, self.augmenter.sizes(paths), size)
        colours, seeds = colourings(random, augmentation, places.shape[:2]), random.integers(2**63, size=count)

        def retouch(number: int, pixels: Pixels) -> Pixels:
            own, window = np.random.default_rng(seeds[number]), self.setting("blur")
            if window and own.random() < 0.25:
                pixels = blurred(pixels, 17 if window == 1 else window)
            if shift := augmentation("shift"):
                pixels = np.asarray((pixels + within(own, 255 * shift / 2, pixels.shape[2:])).clip(0, 255), np.uint8)
            return with_noise(pixels, own, augmentation)

        wanted, blended = (
            self.setting("blur") or augmentation("gaussian_noise") or augmentation("shift"),
            way == "mixup",
        )
        areas = (places[..., 2:] - places[..., :2]).prod(-1) / math.prod(size)
        truth = self._truth(shown, areas / 2 if blended else areas)
        return BatchPlan(paths, places, matrices, colours, truth, blended, retouch if wanted else None)

    def _truth(self, shown: list[list[ClassifierSample]], shares: Array) -> Array:
        """Each canvas's class probabilities: a view's class gets its share of the area, the first view's the rest."""
        shares = np.column_stack([1 - shares[:, 1:].sum(1), shares[:, 1:]])
        truth, class_ids = np.zeros((len(shown), len(self.names))), [[s.class_id for s in row] for row in shown]
        np.add.at(truth, (np.arange(len(shown))[:, None], np.array(class_ids)), shares)
        smoothing = float(self.setting("label_smooth_eps"))
        return truth * (1 - smoothing) + (1 - truth) * smoothing / max(1, len(self.names) - 1)

    @functools.cached_property
    def _augmentation(self) -> dict[str, Any]:
        """The augmentation settings, from [net] or, in older cfgs, from a [crop] layer."""
        keys = ("flip", "angle", "saturation", "exposure", "hue", "gaussian_noise")
        augmentation = {key: self.setting(key) for key in keys} | {"shift": 0}
        if isinstance(crop := self.architecture.layers[0], Crop):
            stated = self.architecture.sections[0].options
            augmentation |= {key: self.architecture.setting(0, key) for key in keys[:4] if key in stated}
            # The layer shifts its output, which spans -1 to 1 unless it has noadjust.
            augmentation["shift"] = self.architecture.setting(0, "shift") / (1 if crop.noadjust else 2)
        return augmentation

    def _crops(self, random: Random, pictures: Array, size: Size) -> Array:
        """Each view's affine map: its short side is scaled to between min_crop and max_crop, and cropped anywhere."""
        shape, augmentation, least = pictures.shape[:2], self._augmentation, self.setting("min_crop") or size[0]
        zoom = random.uniform(least, max(least, self.setting("max_crop") or 2 * size[0]), (*shape, 1)) / size[0]
        scale = np.stack([scaling(random, self.setting("aspect"), shape), np.ones(shape)], -1)
        scale *= zoom * (size / (pictures * scale)).max(-1, keepdims=True)
        slack = ((pictures * scale - size) / 2).clip(0)
        centre = pictures / 2 + random.uniform(-slack, slack) / scale
        angle = np.radians(within(random, augmentation["angle"], shape))
        mirror = random.choice([1, -1] if augmentation["flip"] else [1], shape)
        cos, sin = np.cos(angle), np.sin(angle)
        linear = np.stack([cos * mirror, -sin, sin * mirror, cos], -1).reshape(*shape, 2, 2) / scale[..., None]
        return np.concatenate([linear, (centre - linear @ size / 2)[..., None]], -1)


def _patches(random: Random, size: Size, count: int) -> Array:
    """The rectangle that another picture covers on each canvas (Yun et al., "CutMix")."""
    sides = np.rint(size * random.uniform(0.3, 0.8, (count, 2))).astype(int)
    corner = random.integers(size - sides + 1)
    return np.hstack([corner, corner + sides])
