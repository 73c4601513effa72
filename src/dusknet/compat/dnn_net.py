"""cv2.dnn.Net, with the layer names and the rows that OpenCV 4's Darknet importer gives."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dusknet.compat.devices import gpu_or_cpu
from dusknet.engines.native.nms import zero_suppressed
from dusknet.errors import DusknetError, suggestion
from dusknet.formats.weights import read_weights
from dusknet.graph.ops import Array
from dusknet.inference.loading import class_names
from dusknet.inference.model import Model, Settings
from dusknet.layers.architecture import Architecture
from dusknet.layers.decoder import Rows
from dusknet.layers.options import parse
from dusknet.layers.parameters import unpack
from dusknet.utils.lru import LruCache

_STEMS = {
    "convolutional": "conv",
    "connected": "fullyConnected",
    "maxpool": "pool",
    "dropout": "identity",
    "cost": "identity",
}
_CUDA_TARGETS = (6, 7)
_KEPT_SIZES = 4
_EPSILON_SHIFT = 1e-6 - 1e-5
"""OpenCV's batch norm adds a tenth of what Darknet's does to each variance."""


def _layer_names(architecture: Architecture) -> dict[str, int | None]:
    """OpenCV splits a layer into steps. Each name has the layer whose output it is, or None if it is within one."""
    names: dict[str, int | None] = {}
    for index, layer in enumerate(architecture.layers):
        steps, kind, described = [f"{_STEMS.get(layer.kind, layer.kind)}_{index}"], layer.kind, vars(layer)
        if kind == "route":
            several, grouped = len(described["sources"]) > 1, described["groups"] > 1
            steps = [f"{'concat' if several else 'slice' if grouped else 'identity'}_{index}"]
        elif index in architecture.heads:
            steps = [f"permute_{index}", "detection_out" if kind == "region" else f"yolo_{index}"]
        if described.get("batch_normalize"):
            steps.append(f"bn_{index}")
        if (activation := str(described.get("activation", "linear"))) != "linear":
            steps.append(f"{activation}_{index + 1}")
        names |= {**dict.fromkeys(steps), steps[-1]: index if layer.has_output else index - 1}
    return names


class Net:
    def __init__(self, cfg: Path, weights: Path | None) -> None:
        self.architecture = Architecture(cfg)
        if weights is None:
            raise DusknetError(f"{cfg}: a model needs its weights too; give the .weights file")
        stored = unpack(self.architecture.specs_at(None), read_weights(weights))
        self._parameters = stored | {
            name: x + _EPSILON_SHIFT for name, x in stored.items() if name.endswith(".variance")
        }
        self._names, self._heads = _layer_names(self.architecture), self.architecture.heads
        self._models: LruCache[Settings, Model] = LruCache(_KEPT_SIZES)
        self._device, self._seconds = "cpu", 0.0
        self._input: Array | None = None

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """The target alone decides."""

    def setPreferableTarget(self, targetId: int) -> None:
        self._device = gpu_or_cpu(0 if targetId in _CUDA_TARGETS else -1)

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._names)

    def getLayerId(self, layer: str) -> int:
        return list(self._names).index(layer) + 1 if layer in self._names else -1

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(name for name, index in self._names.items() if index in self._heads) or self.getLayerNames()[-1:]

    def getUnconnectedOutLayers(self) -> Array:
        return np.array([self.getLayerId(name) for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getPerfProfile(self) -> tuple[int, Array]:
        """The last pass in nanoseconds, which are OpenCV's ticks on Linux. Layers have no times of their own."""
        return round(self._seconds * 1e9), np.zeros(len(self._names))

    def setInput(self, blob: Array, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        if np.ndim(blob) != 4:
            raise DusknetError(f"the input's shape is {np.shape(blob)}; make it with blobFromImage")
        self._input = np.asarray(blob, np.float32)
        if scalefactor != 1 or np.any(mean):
            self._input = (self._input - np.pad(np.ravel(mean), (0, 4))[: blob.shape[1], None, None]) * scalefactor

    def forward(self, outputName: str | Sequence[str] = "") -> Any:
        """One array for one name, or a tuple of them for a list. A head gives rows of box, objectness and scores."""
        names = [outputName or self.getLayerNames()[-1]] if isinstance(outputName, str) else outputName
        layers = [self._layer_of(name) for name in names]
        model, outputs = self._run(layers)
        results = []
        for index, output in zip(layers, outputs, strict=True):
            if index in self._heads:
                rows = [self._rows(model, index, sample, -np.inf) for sample in output]
                output = rows[0] if len(rows) == 1 else np.stack(rows)
            results.append(output[..., 0, 0] if self.architecture.layers[index].kind == "connected" else output)
        return results[0] if isinstance(outputName, str) else tuple(results)

    def rows(self, region_nms: float, scoring_only: bool) -> list[Array]:
        """Each head's rows for the first sample. Leaving out those that cannot score saves most of the decoding."""
        floors = [self._floor(index) if scoring_only else -np.inf for index in self._heads]
        model, outputs = self._run(list(self._heads), min(floors, default=None))
        return [
            self._rows(model, i, y[0], floor, region_nms)
            for i, y, floor in zip(self._heads, outputs, floors, strict=True)
        ]

    def _layer_of(self, name: str) -> int:
        if name not in self._names:
            raise DusknetError(f"there is no layer {name}{suggestion(name, self._names)}")
        if (index := self._names[name]) is None:
            raise DusknetError(f"{name} is fused with the step after it; ask for that one")
        return index

    def _run(self, layers: list[int], threshold: float | None = None) -> tuple[Model, list[Array]]:
        if self._input is None:
            raise DusknetError("call setInput before forward")
        size = (self._input.shape[3], self._input.shape[2])
        settings = Settings(size, device=self._device)

        def make() -> Model:
            self.architecture.specs_at(size)
            return Model(self.architecture, self._parameters, class_names(None, self.architecture.classes), settings)

        model, start = self._models.get(settings, make), time.perf_counter()
        x, chosen = model.as_input(self._input), self.architecture.choose(layers)
        outputs = model.runner(x, chosen, 1, threshold) if chosen else []
        self._seconds = time.perf_counter() - start
        return model, outputs

    def _option(self, index: int, key: str, default: float) -> float:
        line = self.architecture.sections[index].options.get(key)
        return float(parse(float, key, line, index)) if line else default

    def _floor(self, index: int) -> float:
        """OpenCV zeroes the scores up to this."""
        return self._option(index, "thresh", 0.001 if self._heads[index].kind == "region" else 0.2)

    def _rows(self, model: Model, index: int, output: Array, least_objectness: float, region_nms: float = 0.4) -> Array:
        rows: Rows = model.heads.decoders[list(self._heads).index(index)](output, least_objectness)
        scores = rows.scores * (rows.scores > self._floor(index))
        if limit := region_nms if self._heads[index].kind == "region" else self._option(index, "nms_threshold", 0):
            zero_suppressed(rows.boxes, scores, limit)
        return np.hstack([rows.boxes, rows.objectness, scores])
