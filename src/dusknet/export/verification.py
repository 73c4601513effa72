"""Runs an ONNX model under ONNX Runtime, and compares it with dusknet's own results."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

from dusknet.export.layouts import Layout, raw_outputs
from dusknet.graph.evaluate import Evaluator
from dusknet.graph.ops import Array, Input
from dusknet.graph.tensor import Tensor

TOLERANCE, HALF_TOLERANCE, DECODING_TOLERANCE = 1e-3, 5e-2, 1e-5
"""The differences allowed: in the network, in a network in float16, and in what follows the heads."""


class Difference(NamedTuple):
    """How far one output is from dusknet's, as a share of its largest value."""

    share: float
    output: str
    tolerance: float


def open_session(proto: onnx.ModelProto, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # The 8-bit kernels saturate on x86 processors without VNNI. Unfused, a quantized file scores alike everywhere.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


def differences(
    proto: onnx.ModelProto, layout: Layout, layers: Mapping[int, Tensor], steps: int, half: bool
) -> Iterator[Difference]:
    """The difference of each output on noise, at batches 1 and 3. `proto` must also give the layers' raw outputs.

    Decoding is compared on the file's own raw outputs, since the least rounding can change which boxes NMS keeps.
    """
    model, raw = layout.model, raw_outputs(layers)
    given = (Tensor(Input(name), shape=output.shape) for name, output in raw.items())
    decoded = layout.outputs(dict(zip(layers, given, strict=True)))
    session, random = open_session(proto, model.threads), np.random.default_rng(0)
    for batch in (1, 3):
        x = random.random((steps * batch, model.channels, *model.size[::-1]), np.float32)
        results = session.run(None, {layout.input_name: x})
        got = {output.name: result for output, result in zip(proto.graph.output, results, strict=True)}
        model.reset()
        for name, wanted in zip(raw, model.forward(x, list(layers)), strict=True):
            yield Difference(_share(got[name], wanted), name, HALF_TOLERANCE if half else TOLERANCE)
        for name, wanted in zip(decoded, Evaluator(list(decoded.values()))(got), strict=True):
            yield Difference(_share(got[name], wanted), name, DECODING_TOLERANCE)


def _share(got: Array, wanted: Array) -> float:
    with np.errstate(invalid="ignore"):  # infinite outputs give NaN, which no tolerance admits
        return float(np.abs(got - wanted).max() / (np.abs(wanted).max() or 1))
