"""OpenCV 4's cv2.dnn, as far as Darknet models use it. It needs no OpenCV."""

import importlib
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dusknet.compat.blobs import blobFromImage, blobFromImages
from dusknet.compat.dnn_net import Net
from dusknet.engines.native.nms import suppress
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array

__all__ = [
    "DetectionModel",
    "NMSBoxes",
    "NMSBoxesBatched",
    "Net",
    "blobFromImage",
    "blobFromImages",
    "install",
    "readNet",
    "readNetFromDarknet",
]

DNN_BACKEND_DEFAULT, DNN_BACKEND_HALIDE, DNN_BACKEND_INFERENCE_ENGINE, DNN_BACKEND_OPENCV = range(4)
DNN_BACKEND_VKCOM, DNN_BACKEND_CUDA = 4, 5
DNN_TARGET_CPU, DNN_TARGET_OPENCL, DNN_TARGET_OPENCL_FP16, DNN_TARGET_MYRIAD, DNN_TARGET_VULKAN = range(5)
DNN_TARGET_CUDA, DNN_TARGET_CUDA_FP16 = 6, 7


def readNetFromDarknet(cfgFile: Any, darknetModel: Any = "") -> Net:
    """Takes paths, or the files' contents."""
    if isinstance(cfgFile, str | os.PathLike):
        return Net(Path(cfgFile), Path(darknetModel) if darknetModel else None)
    with tempfile.TemporaryDirectory() as folder:
        cfg, weights = Path(folder, "net.cfg"), Path(folder, "net.weights")
        cfg.write_bytes(cfgFile)
        weights.write_bytes(darknetModel)
        return Net(cfg, weights)


def readNet(model: Any, config: Any = "", framework: str = "", engine: Any = None) -> Net:
    if not _is_darknet(model, config, framework):
        raise DusknetError(f"{model}: only Darknet's .cfg and .weights files can be read here")
    cfg_first = _suffix(model) == ".cfg" or _suffix(config) == ".weights"
    return readNetFromDarknet(model, config) if cfg_first else readNetFromDarknet(config, model)


def _suffix(file: Any) -> str:
    return Path(file).suffix.lower() if isinstance(file, str | os.PathLike) else ""


def _is_darknet(
    model: Any = "", config: Any = "", framework: Any = "", *_: Any, network: Any = None, **__: Any
) -> bool:
    given_net = isinstance(model, Net) or isinstance(network, Net)
    return (
        given_net
        or str(framework).lower() == "darknet"
        or bool({_suffix(model), _suffix(config)} & {".cfg", ".weights"})
    )


def NMSBoxesBatched(
    bboxes: Any,
    scores: Any,
    class_ids: Any,
    score_threshold: float,
    nms_threshold: float,
    eta: float = 1,
    top_k: int = 0,
) -> Any:
    """Boxes are left, top, width and height. Gives flat indices, best first, or an empty tuple."""
    if eta != 1:
        raise DusknetError("NMSBoxes with eta is not supported; leave it out")
    boxes, scores = np.asarray(bboxes, float).reshape(-1, 4), np.asarray(scores, np.float32).ravel()
    order = np.argsort(-scores, kind="stable")
    chosen = order[scores[order] > np.float32(score_threshold)][: top_k or None]
    centred = np.hstack([boxes[chosen, :2] + boxes[chosen, 2:] / 2, boxes[chosen, 2:]])
    centred[:, :2] -= centred[:1, :2]  # far from the origin, as on a map, float32 would be too coarse
    centred[centred[:, 2:].prod(1) <= 0] = (-1e6, -1e6, 1, 1)  # to OpenCV, all empty boxes are the same one
    kept = chosen[suppress(centred, scores[chosen], np.ravel(class_ids)[chosen], nms_threshold)]
    return kept.astype(np.int32) if len(kept) else ()


def NMSBoxes(
    bboxes: Any, scores: Any, score_threshold: float, nms_threshold: float, eta: float = 1, top_k: int = 0
) -> Any:
    return NMSBoxesBatched(bboxes, scores, np.zeros(len(scores), int), score_threshold, nms_threshold, eta, top_k)


class DetectionModel:
    def __init__(self, model: Any = None, config: Any = "", *, network: Net | None = None) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config))
        self._input: dict[str, Any] = {}
        self._across_classes = False
        self.setInputParams()

    def setInputParams(
        self, scale: Any = 1.0, size: Sequence[int] = (0, 0), mean: Any = 0, swapRB: bool = False, crop: bool = False
    ) -> None:
        self._input = {"scalefactor": scale, "size": size, "mean": mean, "swapRB": swapRB, "crop": crop}

    def _set(self, **changes: Any) -> "DetectionModel":
        self._input |= changes
        return self

    def setInputSize(self, *size: Any) -> "DetectionModel":
        return self._set(size=tuple(np.ravel(size).tolist()))

    def setInputScale(self, scale: Any) -> "DetectionModel":
        return self._set(scalefactor=scale)

    def setInputMean(self, mean: Any) -> "DetectionModel":
        return self._set(mean=mean)

    def setInputSwapRB(self, swapRB: bool) -> "DetectionModel":
        return self._set(swapRB=swapRB)

    def setInputCrop(self, crop: bool) -> "DetectionModel":
        return self._set(crop=crop)

    def setPreferableBackend(self, backendId: int) -> "DetectionModel":
        return self

    def setPreferableTarget(self, targetId: int) -> "DetectionModel":
        self._net.setPreferableTarget(targetId)
        return self

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across_classes = value
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def predict(self, frame: Array) -> tuple[Array, ...]:
        self._feed(frame)
        return tuple(self._net.forward(self._net.getUnconnectedOutLayersNames()))

    def _feed(self, frame: Array) -> None:
        size = self._input["size"] if all(self._input["size"]) else self._net.architecture.size()
        options: dict[str, Any] = self._input | {"size": size}
        self._net.setInput(blobFromImage(frame, **options))

    def detect(self, frame: Array, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Class ids, scores, and whole-pixel boxes of left, top, width and height; class by class."""
        self._feed(frame)
        rows = np.vstack(self._net.rows(nmsThreshold, scoring_only=confThreshold > 0))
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


def install() -> None:
    """Has OpenCV read Darknet's files through dusknet. Its other formats are left alone."""
    cv2: Any = importlib.import_module("cv2")
    if getattr(cv2.dnn, "readNetFromDarknet", None) is readNetFromDarknet:
        return

    def either(ours: Any, theirs: Any) -> Any:
        return lambda *given, **named: (ours if _is_darknet(*given, **named) else theirs)(*given, **named)

    cv2.dnn.readNetFromDarknet = readNetFromDarknet
    cv2.dnn.readNet = either(readNet, cv2.dnn.readNet)
    cv2.dnn.DetectionModel = cv2.dnn_DetectionModel = either(DetectionModel, cv2.dnn.DetectionModel)
    for name, value in globals().items():
        if name.startswith("DNN_") and not hasattr(cv2.dnn, name):
            setattr(cv2.dnn, name, value)
