"""ONNX files, checked against the native engine before they are put in place."""

import json
from collections.abc import Sequence

import numpy as np

from dusknet.errors import DusknetError, needing

with needing("export"):
    import onnx
    import onnxruntime

from dusknet.export.onnx_graph import to_onnx
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.outputs import writing
from dusknet.graph.evaluate import Evaluator
from dusknet.graph.ops import Input
from dusknet.graph.tensor import Tensor
from dusknet.inference.model import Model
from dusknet.layers.base import Builder
from dusknet.layers.decoder import decode_densely
from dusknet.layers.head import Head

TOLERANCE = 1e-3
"""The difference allowed, as a share of an output's largest value. Decoding magnifies the engines' rounding."""
_LARGEST_FILE = 2**31 - 2**24
"""The bytes of weights that fit in a protobuf message of 2 GB, beside the graph."""


def export(model: Model, path: PathLike, *, raw: bool = False, layers: Sequence[int] | None = None) -> float:
    """Writes a model as ONNX, and returns the file's largest difference from it at batches 1 and 3.

    Each head gives boxes and scores, unless `raw` or `layers` ask for the layers' own outputs.
    """
    path, architecture = user_path(path), model.architecture
    if path.suffix.lower() not in (".onnx", ""):
        raise DusknetError(f"{path}: dusknet exports only ONNX, not {path.suffix}; name it {path.with_suffix('.onnx')}")
    if sum(array.nbytes for array in model.parameters.values()) > _LARGEST_FILE:
        raise DusknetError(f"{path}: not written, because an ONNX file cannot hold more than 2 GB of weights")
    chosen = architecture.choose(layers)
    steps = architecture.net.time_steps if architecture.build(model.size).states else 1
    net = architecture.build(model.size, steps=steps)
    decodes = not raw and layers is None
    outputs = _outputs(net, {index: net.outputs[index] for index in chosen}, decodes)
    proto = to_onnx(outputs, net.input, model.parameters, _metadata(model, steps))
    onnx.checker.check_model(proto)
    contents = proto.SerializeToString()

    given = {index: Tensor(Input(str(index)), shape=net.outputs[index].shape) for index in chosen}
    finish = Evaluator(list(_outputs(net, given, decodes).values()))
    session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
    random, worst = np.random.default_rng(0), 0.0
    for batch in (1, 3):
        x = random.random((steps * batch, *net.input.shape[1:]), np.float32)
        with model.runner.from_zero_state():
            expected = finish(dict(zip(map(str, chosen), model.forward(x, chosen), strict=True)))
        for name, got, wanted in zip(outputs, session.run(None, {"input": x}), expected, strict=True):
            error = float(np.abs(got - wanted).max() / (np.abs(wanted).max() or 1))
            if not error <= TOLERANCE:
                raise DusknetError(f"{path}: not written, because {name} differs from dusknet's own by {error:.1e}")
            worst = max(worst, error)
    with writing(path) as draft:
        draft.write_bytes(contents)
    return worst


def _outputs(net: Builder, layers: dict[int, Tensor], decodes: bool) -> dict[str, Tensor]:
    """The file's outputs by name: boxes and scores for a head if `decodes`, and else the layer's own."""
    outputs = {}
    for index, output in layers.items():
        head = net.layers[index]
        if not (decodes and isinstance(head, Head)):
            outputs[f"layer_{index}"] = output
            continue
        decoded = decode_densely(head, output, net.input.shape)
        outputs[f"boxes_{index}"], outputs[f"scores_{index}"] = decoded.boxes, decoded.scores
        if getattr(head, "tree", None):  # there, objectness is a condition and not a factor of the scores
            outputs[f"objectness_{index}"] = decoded.objectness
    return outputs


def _metadata(model: Model, steps: int) -> dict[str, str]:
    """What a runtime's user needs to prepare a picture and to read the outputs."""
    heads = list(model.architecture.heads.values())
    metadata = {
        "names": json.dumps(list(model.names), ensure_ascii=False),
        "input": "float32 NCHW; RGB, or grey or RGBA by the channel count; values / 255",
        "resize": "letterbox" if model.letterbox else "stretch" if heads else "cover",
        "interpolation": "bilinear, aligned corners, no antialiasing; letterbox fill 0.5",
        "time_steps": str(steps),
    }
    if heads:
        metadata["boxes"] = "centre x, centre y, width, height; relative to the input; before NMS"
        metadata["nms_distance_exponent"] = json.dumps(heads[-1].nms_exponent)
    return metadata
