"""A graph as an ONNX model of standard ops."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dusknet.graph import ops
from dusknet.graph.activations import Activation
from dusknet.graph.ops import BATCH, Array
from dusknet.graph.passes import fold_constants, for_inference
from dusknet.graph.tensor import Tensor, toposort

OPSET, IR_VERSION = 17, 8

_SLOPES = {"leaky": 0.1, "revleaky": 0.1, "relie": 0.01}
_PRIMITIVES = {*_SLOPES, "relu", "relu6", "elu", "mish"}
_FUNCTIONS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "power": "Pow",
    "exp": "Exp",
    "sqrt": "Sqrt",
    "floor": "Floor",
    "abs": "Abs",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
}


def to_onnx(
    outputs: Mapping[str, Tensor], x: Tensor, parameters: Mapping[str, Array], metadata: Mapping[str, str]
) -> onnx.ModelProto:
    """The ONNX model that computes the named `outputs` from the input `x`, with the parameters folded in."""
    graph = fold_constants(for_inference(list(outputs.values()), parameters, keep=_PRIMITIVES))
    writer = _Writer()
    names: dict[Tensor, str] = {}
    for tensor in toposort(graph):
        writer.prefix = f"layer{tensor.layer}" if tensor.layer is not None else "decode"
        names[tensor] = writer.write(tensor, *(names[source] for source in tensor.inputs))
    for name, tensor in zip(outputs, graph, strict=True):
        writer.nodes.append(helper.make_node("Identity", [names[tensor]], [name], name))
    declared = [_declare(name, tensor) for name, tensor in outputs.items()]
    proto = helper.make_graph(writer.nodes, "dusknet", [_declare("input", x)], declared, writer.initialisers)
    model = helper.make_model(
        proto, producer_name="dusknet", ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
    )
    helper.set_model_props(model, dict(metadata))
    return model


def _declare(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape = ["batch" if size == BATCH else size for size in tensor.shape]
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


class _Writer:
    """Collects the ONNX nodes and constants of a graph. Each method returns the name of the value that it adds."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initialisers: list[onnx.TensorProto] = []
        self.prefix = ""

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self.prefix}_{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"{self.prefix}_constant_{len(self.initialisers)}"
        self.initialisers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def write(self, tensor: Tensor, *inputs: str) -> str:
        node, integers = self.node, self.integers
        match tensor.op:
            case ops.Input(name=name):
                return name
            case ops.Constant(value=value):
                return self.constant(value)
            case Activation(name=name):
                return self._activation(name, *inputs)
            case ops.Elementwise("if_greater"):
                return node("Where", node("Greater", *inputs[:2]), *inputs[2:])
            case ops.Elementwise(function):
                return node(_FUNCTIONS[function], *inputs)
            case ops.Conv(rows, columns, groups):
                dilations = [rows.dilation, columns.dilation]
                return node("Conv", *inputs, group=groups, dilations=dilations, **_window(rows, columns))
            case ops.MaxPool(rows=rows, columns=columns):
                # Runtimes refuse padding as wide as the window. No window reaches that far anyway.
                trimmed = (w._replace(after=min(w.after, w.size - 1)) for w in (rows, columns))
                return node("MaxPool", *inputs, **_window(*trimmed))
            case ops.DepthMax(channels):
                have, cells = tensor.inputs[0].channels, tensor.shape[2:]
                margins = integers(0, 0, 0, 0, 0, -have % channels, 0, 0)
                whole = node("Pad", *inputs, margins, self.constant(-math.inf))
                periods = node("Reshape", whole, integers(BATCH, math.ceil(have / channels), channels, *cells))
                return node("ReduceMax", periods, axes=[1], keepdims=0)
            case ops.MatMul():
                return node("MatMul", *inputs)
            case ops.Reduce("sum", axes):
                return node("ReduceSum", *inputs, integers(*axes))
            case ops.Reduce("max", axes):
                return node("ReduceMax", *inputs, axes=axes)
            case ops.Repeat():
                batch = node("Gather", node("Shape", inputs[1]), integers(0))
                return node("Expand", inputs[0], node("Concat", batch, integers(*tensor.shape[1:]), axis=0))
            case ops.Concat(axis):
                return node("Concat", *inputs, axis=axis)
            case ops.Slice(axis, start, stop, step):
                return node("Slice", *inputs, *map(integers, (start, stop, axis, step)))
            case ops.Pad(margins):
                return node("Pad", *inputs, integers(*np.transpose(margins).ravel()))
            case ops.Upsample(factor):
                scales = self.constant([1, 1, factor, factor])
                rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return node("Resize", *inputs, "", scales, **rule)
            case ops.Reshape(shape):
                return node("Reshape", *inputs, integers(*shape))
            case ops.Transpose(order):
                return node("Transpose", *inputs, perm=order)
            case ops.Gather(axis=axis, indices=indices):
                return node("Gather", *inputs, self.constant(indices, np.int64), axis=axis)
        raise NotImplementedError(type(tensor.op).__name__)

    def _activation(self, name: str, x: str) -> str:
        """An activation, in the form that runtimes know how to fuse."""
        if name in _SLOPES:
            return self.node("LeakyRelu", x, alpha=_SLOPES[name])
        if name == "relu6":
            return self.node("Clip", x, self.constant(0), self.constant(6))
        if name == "mish":
            return self.node("Mul", x, self.node("Tanh", self.node("Softplus", x)))
        return self.node(name.capitalize(), x)


def _window(rows: ops.Window, columns: ops.Window) -> dict[str, list[int]]:
    """The attributes that describe a sliding window to ONNX's Conv and MaxPool."""
    return {
        "kernel_shape": [rows.size, columns.size],
        "strides": [rows.stride, columns.stride],
        "pads": [rows.before, columns.before, rows.after, columns.after],
    }
