"""An ONNX model quantized to 8 bits by ONNX Runtime's quantizer, and scored before and after."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
from onnxruntime import quantization

from dusknet.data.datasets import Dataset
from dusknet.engines.base import DeviceArray
from dusknet.errors import DusknetError, warn
from dusknet.evaluation.scoring import Scores, evaluate
from dusknet.export.verification import open_session
from dusknet.graph.ops import Array
from dusknet.inference.model import Model
from dusknet.inference.runner import Layers, Runner
from dusknet.vision.pictures import with_channels

Progress = Callable[[int, int], object]

CALIBRATION_PICTURES = 200
_NOTABLE_LOSS = 0.02

_OPTIONS = {
    # TensorRT wants zero points of 0 and float biases, and chooses for itself where to requantize an output.
    "ActivationSymmetric": True,
    "QuantizeBias": False,
    "OpTypesToExcludeOutputQuantization": ["Conv"],
    # OpenCV fails on a MaxPool that is quantized on one side only.
    "ForceQuantizeNoInputCheck": True,
    # A range is the mean of the pictures' largest values, so that one odd picture cannot coarsen it.
    "CalibMovingAverage": True,
}


def quantize(
    proto: onnx.ModelProto, model: Model, data: Dataset, progress: Progress | None
) -> tuple[onnx.ModelProto, Scores, Scores]:
    """`proto` in QDQ form, with its scores before and after. It must give the raw outputs of the model's heads."""
    convolutions = _quantizable(proto.graph)
    if not convolutions:
        raise DusknetError(f"{model.architecture.path}: int8 needs convolutions before the last, and this has none")
    before = _score(proto, model, data, progress)
    pictures = data.pictures("train") if "train" in data.splits else [sample.path for sample in before.samples]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        metadata = {entry.key: entry.value for entry in proto.metadata_props}
        quantization.quant_utils.add_pre_process_metadata(proto)  # its constants and batch norms are folded already
        onnx.save(proto, source)
        quantization.quantize_static(
            source,
            target,
            _Calibration(model, proto.graph.input[0].name, pictures, progress),
            op_types_to_quantize=["Conv", "MaxPool"],
            nodes_to_quantize=convolutions + [node.name for node in proto.graph.node if node.op_type == "MaxPool"],
            per_channel=True,
            extra_options=_OPTIONS,
        )
        quantized = onnx.load(target)
    quantized.producer_name, quantized.producer_version = proto.producer_name, proto.producer_version
    onnx.helper.set_model_props(quantized, metadata)
    del quantized.graph.value_info[:]  # these inferred shapes would contradict a fixed batch
    after = _score(quantized, model, data, progress)
    key = "map50" if model.heads.layers else "top1"
    if (loss := before.report[key] - after.report[key]) > _NOTABLE_LOSS:
        warn(f"int8 costs this model {100 * loss:.1f} points of {key}; --half is likely to cost less")
    return quantized, before, after


def _quantizable(graph: onnx.GraphProto) -> list[str]:
    """The names of the convolutions to quantize.

    The last before each head and grouped ones lose too much in 8 bits. OpenVINO 2026.5 miscomputes those that read a
    Concat, without an error.
    """
    joined = {node.output[0] for node in graph.node if node.op_type == "Concat"}
    names, feeds_convolution = [], set[str]()
    for node in reversed(graph.node):
        is_inner = not feeds_convolution.isdisjoint(node.output)
        if is_inner or node.op_type == "Conv":
            feeds_convolution.update(node.input)
        is_dense = node.op_type == "Conv" and onnx.helper.get_node_attr_value(node, "group") == 1
        if is_inner and is_dense and node.input[0] not in joined:
            names.append(node.name)
    return names


class _Calibration:
    """Gives the quantizer an even spread of the pictures, each prepared as the model prepares it."""

    def __init__(self, model: Model, input_name: str, pictures: list[Path], progress: Progress | None) -> None:
        chosen = pictures[:: -(-len(pictures) // CALIBRATION_PICTURES)]

        def inputs() -> Iterator[dict[str, Array]]:
            for done, pixels in enumerate(map(model.read, chosen), 1):
                yield {
                    input_name: model.engine.preprocess([with_channels(pixels, model.channels)], [model.fit(pixels)])
                }
                if progress:
                    progress(done, len(chosen))

        self._inputs = inputs()

    def get_next(self) -> dict[str, Array] | None:
        return next(self._inputs, None)


class _SessionRunner(Runner):
    """Takes the place of a model's runner, so that ONNX Runtime gives the heads' outputs."""

    def __init__(self, proto: onnx.ModelProto, model: Model) -> None:
        super().__init__(model.architecture.build(model.size), model.engine)
        self._session, self._input_name = open_session(proto, model.threads), proto.graph.input[0].name

    def on_device(self, x: DeviceArray, layers: Layers, steps: int, threshold: float | None) -> list[DeviceArray]:
        return list(self._session.run([f"layer_{index}" for index in layers], {self._input_name: x}))


def _score(proto: onnx.ModelProto, model: Model, data: Dataset, progress: Progress | None) -> Scores:
    own, model.runner = model.runner, _SessionRunner(proto, model)
    try:
        return evaluate(model, data, progress=progress)
    finally:
        model.runner = own
