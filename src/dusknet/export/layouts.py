"""The forms that an exported file's outputs can take, and the metadata that describes each."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dusknet.errors import DusknetError
from dusknet.export.nms import survivors
from dusknet.graph.tensor import Tensor, concat
from dusknet.inference.model import Model
from dusknet.layers.decoder import decode_densely
from dusknet.layers.head import Decoded, fields


def raw_outputs(layers: Mapping[int, Tensor]) -> dict[str, Tensor]:
    """Layers' outputs under the names that a file gives them."""
    return {f"layer_{index}": output for index, output in layers.items()}


@dataclass
class Layout:
    """The raw layout, which the others refine: each layer's own output."""

    model: Model

    input_name: ClassVar[str] = "input"

    def outputs(self, layers: Mapping[int, Tensor]) -> dict[str, Tensor]:
        """The file's outputs by name, given the outputs of the network's last layers by index."""
        return raw_outputs(layers)

    def metadata(self, batch: int | None) -> dict[str, str]:
        """What a runtime's user needs to prepare a picture and to read the outputs."""
        model, heads = self.model, self.model.heads
        metadata = {
            "names": json.dumps(list(model.names), ensure_ascii=False),
            "input": "float32 NCHW; RGB, or grey or RGBA by the channel count; values / 255",
            "resize": "letterbox" if model.letterbox else "stretch" if heads.layers else "cover",
            "interpolation": "bilinear, aligned corners, no antialiasing; letterbox fill 0.5",
        }
        return metadata | ({"nms_distance_exponent": json.dumps(heads.nms_exponent)} if heads.layers else {})

    def _decoded(self, index: int, output: Tensor) -> Decoded:
        return decode_densely(self.model.heads.layers[index], output, (1, self.model.channels, *self.model.size[::-1]))


class HeadsLayout(Layout):
    """Each head's boxes and scores."""

    def outputs(self, layers: Mapping[int, Tensor]) -> dict[str, Tensor]:
        outputs = {}
        for index, head in self.model.heads.layers.items():
            decoded = self._decoded(index, layers[index])
            outputs[f"boxes_{index}"], outputs[f"scores_{index}"] = decoded.boxes, decoded.scores
            if getattr(head, "tree", None):  # there, objectness is a condition and not a factor of the scores
                outputs[f"objectness_{index}"] = decoded.objectness
        return outputs or super().outputs(layers)

    def metadata(self, batch: int | None) -> dict[str, str]:
        boxes = {"boxes": "centre x, centre y, width, height; relative to the input; before NMS"}
        return super().metadata(batch) | (boxes if self.model.heads.layers else {})


class YoloLayout(Layout):
    """Every head's boxes and scores in one output, as Ultralytics exports a detector."""

    input_name = "images"

    def outputs(self, layers: Mapping[int, Tensor]) -> dict[str, Tensor]:
        boxes, scores = self._joined(layers)
        return {"output0": concat([self._in_pixels(boxes), scores], 2).transpose(0, 2, 1)}

    def metadata(self, batch: int | None) -> dict[str, str]:
        """Ultralytics' keys, whose values are Python literals."""
        width, height = self.model.size
        return super().metadata(batch) | {
            "task": "detect",
            "names": repr(dict(enumerate(self.model.names))),
            "imgsz": repr([height, width]),
            "channels": str(self.model.channels),
            "stride": str(math.gcd(width, height, 32)),  # readers round the size up to a multiple of this
            "batch": str(batch or 1),
            "args": repr({"dynamic": False, "nms": isinstance(self, NmsLayout)}),  # "dynamic" would allow any size
        }

    def _joined(self, layers: Mapping[int, Tensor]) -> tuple[Tensor, Tensor]:
        """The boxes and the scores, head after head."""
        heads, cfg = self.model.heads, self.model.architecture.path
        if not heads.layers:
            raise DusknetError(f"{cfg}: this network has no detection head, so its only layout is heads")
        if any(getattr(head, "tree", None) for head in heads.layers.values()):
            raise DusknetError(f"{cfg}: a head with a tree has an output for objectness, so its only layout is heads")
        parts = [self._decoded(index, output) for index, output in layers.items()]
        classes = max(part.scores.shape[2] for part in parts)
        scores = [part.scores.pad((0, classes - part.scores.shape[2])) for part in parts]
        return concat([part.boxes for part in parts], 1), concat(scores, 1)

    def _in_pixels(self, boxes: Tensor) -> Tensor:
        return boxes * np.reshape(self.model.size * 2, (1, 1, 4))


@dataclass
class NmsLayout(YoloLayout):
    """Finished boxes, as Ultralytics exports a detector with NMS."""

    threshold: float = 0.25
    nms: float = 0.45

    def outputs(self, layers: Mapping[int, Tensor]) -> dict[str, Tensor]:
        found = survivors(*self._joined(layers), self.threshold, self.nms, self.model.heads.nms_exponent)
        centre, half = fields(found, 0, 2), fields(found, 2, 4) * 0.5
        return {"output0": concat([self._in_pixels(concat([centre - half, centre + half], 2)), fields(found, 4)], 2)}

    def metadata(self, batch: int | None) -> dict[str, str]:
        return super().metadata(batch) | {"threshold": str(self.threshold), "nms_threshold": str(self.nms)}


LAYOUTS: dict[str, type[Layout]] = {"heads": HeadsLayout, "yolo": YoloLayout, "nms": NmsLayout}


def choose_layout(model: Model, name: str, raw: bool, threshold: float | None, nms: float | None) -> Layout:
    """The layout that the options of `export` describe."""
    if name not in LAYOUTS:
        raise DusknetError(f"layout is {name!r}; use {' or '.join(LAYOUTS)}")
    if raw and name != "heads":
        raise DusknetError(f"raw outputs have no {name} layout; choose one of the two")
    limits = {key: value for key, value in (("threshold", threshold), ("nms", nms)) if value is not None}
    for key, value in limits.items():
        if name != "nms":
            raise DusknetError(f"only the nms layout applies --{key}; add --layout nms, or leave it out")
        if not 0 <= value <= 1:
            raise DusknetError(f"{key} is {value}; it must be from 0 to 1")
    return Layout(model) if raw else LAYOUTS[name](model, **limits)
