"""A graph as an ONNX model, of the standard ops that most converters know."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dusknet.export.nms import TopRows
from dusknet.graph import ops
from dusknet.graph.activations import Activation
from dusknet.graph.ops import BATCH, Array
from dusknet.graph.passes import fold_constants, for_inference, rewrite
from dusknet.graph.tensor import Tensor, concat, toposort, zeros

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
    outputs: Mapping[str, Tensor],
    x: Tensor,
    parameters: Mapping[str, Array],
    metadata: Mapping[str, str],
    *,
    input_name: str = "input",
    half: bool = False,
) -> onnx.ModelProto:
    """The ONNX model that computes the named `outputs` from the input `x`, with the parameters folded in.

    With `half`, the ops up to the last convolutions are float16. The input and what follows those stay float32.
    """
    graph = for_inference(list(outputs.values()), parameters, keep=_PRIMITIVES)
    graph = fold_constants(rewrite(graph, _as_arithmetic))
    order = toposort(graph)
    halved = set(toposort(tensor for tensor in order if half and isinstance(tensor.op, ops.Conv)))
    writer = _Writer(input_name)
    for tensor in order:
        writer.add(tensor, np.float16 if tensor in halved else np.float32)
    for name, tensor in zip(outputs, graph, strict=True):
        writer.nodes.append(helper.make_node("Identity", [writer.value(tensor, np.float32)], [name], name))
    declared = [_declare(name, tensor) for name, tensor in outputs.items()]
    proto = helper.make_graph(writer.nodes, "dusknet", [_declare(input_name, x)], declared, writer.initialisers)
    model = helper.make_model(
        proto, producer_name="dusknet", ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", OPSET)]
    )
    helper.set_model_props(model, dict(metadata))
    return model


def _declare(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    shape = ["batch" if size == BATCH else size for size in tensor.shape]
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)


def _as_arithmetic(x: Tensor) -> Tensor:
    """Rewrites the ops that would need Where, Expand or Pad, which converters lack. Exact for finite values."""
    match x.op:
        case ops.Elementwise("if_greater"):
            a, b, then, otherwise = x.inputs
            chosen = (b - a).clip(-1, 0).floor().abs()
            return then * chosen + otherwise * (1 - chosen)
        case ops.Repeat():
            value, samples = x.inputs
            return samples.slice(1, 0, 1).slice(2, 0, 1).slice(3, 0, 1) * 0 + value
        case ops.Pad(margins):
            (x,) = x.inputs
            for axis, (before, after) in enumerate(margins):
                x = concat([*_zero_margin(x, axis, before), x, *_zero_margin(x, axis, after)], axis)
    return x


def _zero_margin(x: Tensor, axis: int, width: int) -> list[Tensor]:
    """`width` zeros to join to `x` along `axis`, made from `x` so that they have its batch. None if `width` is 0."""
    shape = (width if each == axis else 1 for each in range(len(x.shape)))
    return [x.slice(axis, 0, 1) * zeros(*shape)] if width else []


class _Writer:
    """Collects the ONNX nodes and constants of a graph. Methods return the name of the value that they add."""

    def __init__(self, input_name: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initialisers: list[onnx.TensorProto] = []
        self._input_name, self._prefix = input_name, ""
        self._dtype: type = np.float32
        self._values: dict[Tensor, dict[type, str]] = defaultdict(dict)

    def add(self, tensor: Tensor, dtype: type) -> None:
        """Writes the tensor's op, to be computed in `dtype`. A constant is written when it is first read."""
        self._prefix, self._dtype = "decode" if tensor.layer is None else f"layer{tensor.layer}", dtype
        if isinstance(tensor.op, ops.Input):
            self._values[tensor][np.float32] = self._input_name
        elif tensor.inputs:
            self._values[tensor][dtype] = self._op(tensor, *(self.value(source, dtype) for source in tensor.inputs))

    def value(self, tensor: Tensor, dtype: type) -> str:
        """The tensor as `dtype`, cast if it was computed in another."""
        names = self._values[tensor]
        if dtype not in names and isinstance(tensor.op, ops.Constant):
            names[dtype] = self.constant(tensor.op.value, dtype)
        elif dtype not in names:
            names[dtype] = self.node("Cast", *names.values(), to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
        return names[dtype]

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{self._prefix}_{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type | None = None) -> str:
        name = f"{self._prefix}_constant_{len(self.initialisers)}"
        with np.errstate(over="ignore"):  # the check of the whole file reports weights that are past float16
            self.initialisers.append(numpy_helper.from_array(np.asarray(value, dtype or self._dtype), name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def _op(self, tensor: Tensor, *inputs: str) -> str:
        node, integers = self.node, self.integers
        match tensor.op:
            case Activation(name=name):
                return self._activation(name, *inputs)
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
                # pnnx drops the axes of a ReduceSum, which are an input and not an attribute.
                count = math.prod(tensor.inputs[0].shape[axis] for axis in axes)
                return node("Mul", node("ReduceMean", *inputs, axes=axes), self.constant(count))
            case ops.Reduce("max", axes):
                return node("ReduceMax", *inputs, axes=axes)
            case ops.Concat(axis):
                return node("Concat", *inputs, axis=axis)
            case ops.Slice(axis, start, stop, step):
                return node("Slice", *inputs, *map(integers, (start, stop, axis, step)))
            case ops.Upsample(factor):
                scales = self.constant([1, 1, factor, factor], np.float32)
                rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
                return node("Resize", *inputs, "", scales, **rule)
            case ops.Reshape(shape):
                return node("Reshape", *inputs, integers(*shape))
            case ops.Transpose(order):
                return node("Transpose", *inputs, perm=order)
            case ops.Gather(axis=axis, indices=indices):
                return node("Gather", *inputs, self.constant(indices, np.int64), axis=axis)
            case TopRows(count):
                keys, table = inputs
                best = node("TopK", keys, integers(count), axis=1)
                self.nodes[-1].output.insert(0, f"{best}_keys")  # TopK gives the keys first, and then their indices
                return node("GatherElements", table, node("Tile", best, integers(1, 1, tensor.shape[2])), axis=1)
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
