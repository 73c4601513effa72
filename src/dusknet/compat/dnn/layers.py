"""cv2.dnn.Layer, and the layer names that OpenCV 4's Darknet importer gives."""

from dusknet.errors import DusknetError
from dusknet.layers.architecture import Architecture

_STEMS = {
    "convolutional": "conv",
    "connected": "fullyConnected",
    "maxpool": "pool",
    "dropout": "identity",
    "cost": "identity",
}
"""The start of a layer's name, where it is not the cfg section's."""

_TYPES = {
    "conv": "Convolution",
    "fullyConnected": "InnerProduct",
    "bn": "BatchNorm",
    "softmax": "Softmax",
    "pool": "Pooling",
    "avgpool": "Pooling",
    "upsample": "Resize",
    "reorg": "Reorg",
    "permute": "Permute",
    "identity": "Identity",
    "concat": "Concat",
    "slice": "Slice",
    "yolo": "Region",
    "detection": "Region",
    "shortcut": "Eltwise",
    "sam": "Eltwise",
    "crop": "Slice",
    "scale_channels": "Scale",
    "leaky": "ReLU",
    "relu": "ReLU",
    "mish": "Mish",
    "swish": "Swish",
    "logistic": "Sigmoid",
    "tanh": "TanH",
    "": "",  # _input
}
"""A layer's type, by the start of its name."""


class Layer:
    """A layer's name and type, by which scripts tell a YOLO network from others."""

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def type(self) -> str:
        if (stem := self.name.rpartition("_")[0]) not in _TYPES:
            raise DusknetError(f"OpenCV has no type for the layer {self.name}")
        return _TYPES[stem]

    def outputNameToIndex(self, outputName: str) -> int:
        return -1 if self.name == "_input" else 0


def layer_names(architecture: Architecture) -> dict[str, int | None]:
    """OpenCV's layer names, each with the index of the Darknet layer that has the same output.

    OpenCV splits a Darknet layer into steps, such as convolution, batch norm and activation. All but the last get None.
    """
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
