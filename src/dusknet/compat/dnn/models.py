"""cv2.dnn.Model and its subclasses: a net together with the way that frames become its blobs."""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from dusknet.compat.dnn.blobs import blobFromImage
from dusknet.compat.dnn.net import Net
from dusknet.compat.dnn.nms import NMSBoxesBatched
from dusknet.compat.dnn.reading import readNet
from dusknet.graph.ops import Array


class Model:
    """Made from a net, or from the two files that `readNet` takes."""

    def __init__(self, model: Any = None, config: Any = "", *, network: Net | None = None) -> None:
        self._net: Net = network or (readNet(model, config) if isinstance(model, str | bytes | os.PathLike) else model)
        self._output_names = self._net.getUnconnectedOutLayersNames()
        self._blob_options: dict[str, Any] = {}
        self.setInputParams()

    def setInputParams(
        self, scale: Any = 1.0, size: Sequence[int] = (0, 0), mean: Any = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        self._blob_options = {"scalefactor": scale, "size": size, "mean": mean, "swapRB": swapRB, "crop": crop}

    def setInputSize(self, width: Any = None, height: int | None = None, *, size: Any = None) -> Self:
        """Takes a width and a height, or the pair of them."""
        width, height = size if size is not None else width if height is None else (width, height)
        return self._with(size=(width, height))

    def setInputScale(self, scale: Any) -> Self:
        first, *others = np.ravel(scale)
        return self._with(scalefactor=scale if any(others) else first)  # OpenCV spreads (s, 0, 0) over all channels

    def setInputMean(self, mean: Any) -> Self:
        return self._with(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> Self:
        return self._with(swapRB=swapRB)

    def setInputCrop(self, crop: bool) -> Self:
        return self._with(crop=crop)

    def setOutputNames(self, outNames: Sequence[str]) -> Self:
        self._output_names = tuple(outNames)
        return self

    def setPreferableBackend(self, backendId: int) -> Self:
        return self

    def setPreferableTarget(self, targetId: int) -> Self:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self, useWinograd: bool) -> Self:
        return self

    def predict(self, frame: Array) -> tuple[Array, ...]:
        self._set_input(frame)
        return tuple(self._net.forward(self._output_names))

    def _with(self, **blob_options: Any) -> Self:
        self._blob_options |= blob_options
        return self

    def _set_input(self, frame: Array) -> None:
        size = self._blob_options["size"] if all(self._blob_options["size"]) else self._net.architecture.size()
        options: dict[str, Any] = self._blob_options | {"size": size}
        self._net.setInput(blobFromImage(frame, **options))


class ClassificationModel(Model):
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> Self:
        self._softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: Array) -> tuple[int, float]:
        """The best class's id and its score."""
        (scores,) = self.predict(frame)
        best = scores.max()
        return int(scores.argmax()), float(1 / np.exp(scores - best).sum() if self._softmax else best)


class DetectionModel(Model):
    _across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> Self:
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(self, frame: Array, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """The class ids, scores and whole-pixel boxes (left, top, width, height) in a frame; three () for none."""
        self._set_input(frame)
        rows = np.vstack(self._net.head_rows(self._output_names, nmsThreshold, scoring_only=confThreshold > 0))
        rows = rows[rows[:, 5:].max(1) >= confThreshold]
        class_ids, scores, extent = rows[:, 5:].argmax(1).astype(np.int32), rows[:, 5:].max(1), frame.shape[1::-1]
        centre, size = np.hsplit((rows[:, :4] * np.array(extent * 2, np.float32)).astype(np.int32), 2)
        corner = (centre - size // 2).clip(0, np.subtract(extent, 1))
        boxes = np.hstack([corner, np.minimum(size, extent - corner).clip(1)]).astype(np.int32)
        kept = np.arange(len(rows))
        if nmsThreshold:
            groups = class_ids * (not self._across_classes)
            kept = np.array(NMSBoxesBatched(boxes, scores, groups, confThreshold, nmsThreshold), int)
            kept = kept[np.argsort(groups[kept], kind="stable")]
        return (class_ids[kept], scores[kept], boxes[kept]) if len(kept) else ((), (), ())
