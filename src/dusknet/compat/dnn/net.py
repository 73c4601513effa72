"""cv2.dnn.Net, with the rows that OpenCV 4 gives for Darknet's heads."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dusknet.compat.devices import gpu_or_cpu
from dusknet.compat.dnn.layers import Layer, layer_names
from dusknet.compat.suppression import zero_suppressed
from dusknet.errors import DusknetError, suggestion
from dusknet.formats.weights import read_weights
from dusknet.graph.ops import Array
from dusknet.inference.loading import class_names
from dusknet.inference.model import Model, Settings
from dusknet.layers.architecture import Architecture
from dusknet.layers.decoder import Rows
from dusknet.layers.parameters import unpack
from dusknet.layers.values import parse
from dusknet.utils.lru import LruCache

_CUDA_TARGETS = (6, 7)
_FEWEST_SIZES, _MOST_SIZES, _SIZES_BYTES = 6, 32, 2**29
"""How many input sizes stay compiled. Each takes about twice the weights' memory, so a larger network keeps fewer."""
_EPSILON_SHIFT = 1e-6 - 1e-5
"""OpenCV's batch norm adds a tenth of what Darknet's does to each variance."""


class Net:
    """A Darknet network that takes blobs of any size that its cfg allows."""

    def __init__(self, cfg: Path, weights: Path | None) -> None:
        self.architecture = Architecture(cfg)
        if weights is None:
            raise DusknetError(f"{cfg}: a model needs its weights too; give the .weights file")
        self._cfg, self._weights = cfg.read_bytes(), read_weights(weights)
        stored = unpack(self.architecture.specs_at(None), self._weights)
        self._parameters = stored | {
            name: x + _EPSILON_SHIFT for name, x in stored.items() if name.endswith(".variance")
        }
        self._names, self._heads = layer_names(self.architecture), self.architecture.heads
        affordable = _SIZES_BYTES // max(1, 2 * self._weights.values.nbytes)
        self._models: LruCache[Settings, Model] = LruCache(min(max(_FEWEST_SIZES, affordable), _MOST_SIZES))
        self._device, self._seconds = "cpu", 0.0
        self._input: Array | None = None

    def buffers(self) -> tuple[Array, Array]:
        """The bytes of the cfg and of the weights, which outlast the files."""
        header = np.array([0, 2, 0, 0, 0], "<i4")
        return np.frombuffer(self._cfg, np.uint8), np.concatenate([header.view("u1"), self._weights.values.view("u1")])

    def empty(self) -> bool:
        return False

    def setPreferableBackend(self, backendId: int) -> None:
        """Does nothing: the target alone chooses the engine."""

    def setPreferableTarget(self, targetId: int) -> None:
        self._device = gpu_or_cpu(0 if targetId in _CUDA_TARGETS else -1)

    def enableWinograd(self, useWinograd: bool) -> None:
        """Does nothing: the engine chooses each layer's algorithm."""

    def enableFusion(self, fusion: bool) -> None:
        """Does nothing: the engine fuses only the layers whose outputs nobody asks for."""

    def getLayer(self, layerId: int | str = "", *, layerName: str = "") -> Layer:
        names, wanted = ("_input", *self._names), layerName or layerId
        if wanted not in (*names, *range(len(names))):
            raise DusknetError(f"there is no layer {wanted}{suggestion(str(wanted), names)}")
        return Layer(wanted if isinstance(wanted, str) else names[wanted])

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(self._names)

    def getLayerId(self, layer: str) -> int:
        names = ("_input", *self._names)
        return names.index(layer) if layer in names else -1

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(name for name, index in self._names.items() if index in self._heads) or self.getLayerNames()[-1:]

    def getUnconnectedOutLayers(self) -> Array:
        return np.array([self.getLayerId(name) for name in self.getUnconnectedOutLayersNames()], np.int32)

    def getPerfProfile(self) -> tuple[int, Array]:
        """The time of the latest forward pass in nanoseconds, which are OpenCV's ticks, and a zero for each layer."""
        return round(self._seconds * 1e9), np.zeros(len(self._names))

    def setInput(self, blob: Array, name: str = "", scalefactor: float = 1.0, mean: Any = 0) -> None:
        if np.ndim(blob) != 4:
            raise DusknetError(f"the input's shape is {np.shape(blob)}; make it with blobFromImage")
        self._input = np.array(blob, np.float32)  # a copy, as in OpenCV: the caller may refill the blob
        if scalefactor != 1 or np.any(mean):
            self._input = (self._input - np.pad(np.ravel(mean), (0, 4))[: blob.shape[1], None, None]) * scalefactor

    def forward(self, outputName: str | Sequence[str] = "", *, outBlobNames: Sequence[str] | None = None) -> Any:
        """The output of one named layer, or a tuple for a list of names. A head's rows are box, objectness, scores."""
        asked = outputName if outBlobNames is None else outBlobNames
        names = [asked] if isinstance(asked, str) else list(asked) or [""]
        layers = [self._layer_of(name or self.getLayerNames()[-1]) for name in names]
        model, outputs = self._run(layers)
        results = []
        for index, output in zip(layers, outputs, strict=True):
            if index in self._heads:
                rows = [self._rows(model, index, sample, -np.inf) for sample in output]
                output = rows[0] if len(rows) == 1 else np.stack(rows)
            results.append(output[..., 0, 0] if self.architecture.layers[index].kind == "connected" else output)
        return results[0] if isinstance(asked, str) else tuple(results)

    def head_rows(self, names: Sequence[str], region_nms: float, scoring_only: bool) -> list[Array]:
        """The named heads' rows for the first sample. `scoring_only` skips the rows whose scores would all be zero."""
        heads = [self._layer_of(name) for name in names]
        if not self._heads.keys() >= set(heads):
            raise DusknetError(f"{', '.join(names)}: detecting needs the outputs of [yolo] or [region] heads")
        floors = [self._score_floor(index) if scoring_only else -np.inf for index in heads]
        model, outputs = self._run(heads, min(floors))
        return [
            self._rows(model, i, y[0], floor, region_nms) for i, y, floor in zip(heads, outputs, floors, strict=True)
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

    def _cfg_number(self, index: int, key: str, default: float) -> float:
        """A key of a layer's cfg section that OpenCV reads and Darknet does not."""
        line = self.architecture.sections[index].options.get(key)
        return float(parse(float, key, line, index)) if line else default

    def _score_floor(self, index: int) -> float:
        """The score at or below which OpenCV reports 0 for this head."""
        return self._cfg_number(index, "thresh", 0.001 if self._heads[index].kind == "region" else 0.2)

    def _rows(self, model: Model, index: int, output: Array, least_objectness: float, region_nms: float = 0.4) -> Array:
        """One sample's rows for the head at `index`, with the scores that OpenCV drops set to 0."""
        rows: Rows = model.heads.decoders[list(self._heads).index(index)](output, least_objectness)
        scores = rows.scores * (rows.scores > self._score_floor(index))
        if limit := region_nms if self._heads[index].kind == "region" else self._cfg_number(index, "nms_threshold", 0):
            zero_suppressed(rows.boxes, scores, limit)
        return np.hstack([rows.boxes, rows.objectness, scores])
