"""A graph as a torch.fx module: straight-line PyTorch calls, which autograd and torch.compile take as they are."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx

from dusknet.graph import ops
from dusknet.graph.activations import Activation
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor, toposort

Value = Any
"""A value while a graph is lowered: a traced tensor, or a Python number for a scalar constant."""

NORM_MOMENTUM = 0.01

PRIMITIVES: dict[str, Callable[[Value], Value]] = {
    "leaky": lambda x: F.leaky_relu(x, 0.1),
    "revleaky": lambda x: F.leaky_relu(x, 0.1),
    "relie": lambda x: F.leaky_relu(x, 0.01),
    "relu": F.relu,
    "relu6": F.relu6,
    "elu": F.elu,
    "swish": F.silu,
    "mish": F.mish,
}

_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "maximum": lambda a, b: torch.clamp(a, min=b),
    "minimum": lambda a, b: torch.clamp(a, max=b),
    "power": operator.pow,
    "exp": torch.exp,
    "sqrt": torch.sqrt,
    "floor": torch.floor,
    "abs": torch.abs,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "if_greater": lambda a, b, then, otherwise: torch.where(a > b, then, otherwise),
}


def lower(graph: Graph, names: Sequence[str], device: torch.device, dtype: torch.dtype) -> fx.GraphModule:
    """A module that takes the inputs and parameters in the order of `names`, and gives the list of outputs."""
    holder, code = torch.nn.Module(), fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(code)
    named = {name: fx.Proxy(code.placeholder(name.replace(".", "_") + "_"), tracer) for name in names}

    def constant(array: ops.Array) -> Value:
        if array.ndim == 0:
            return array.item()
        name = f"constant{len(holder._buffers)}"
        with torch.inference_mode(False):  # the module outlives the mode in which it was first needed
            holder.register_buffer(
                name, torch.tensor(array.copy(), device=device, dtype=dtype if array.dtype.kind == "f" else None)
            )
        return fx.Proxy(code.get_attr(name), tracer)

    values: dict[Tensor, Value] = {}
    for tensor in toposort(graph):
        inputs = [values[source] for source in tensor.inputs]
        match tensor.op:
            case ops.Input(name=name) | ops.Parameter(name=name):
                values[tensor] = named[name]
            case ops.Constant(value=array):
                values[tensor] = constant(array)
            case ops.Gather(axis=axis, indices=indices):
                values[tensor] = torch.index_select(inputs[0], axis, constant(indices))
            case _:
                values[tensor] = _call(tensor, *inputs)
    code.output([values[output].node for output in graph])
    code.eliminate_dead_code()
    return fx.GraphModule(holder, code)


def _call(tensor: Tensor, x: Value, *others: Value) -> Value:
    match tensor.op:
        case Activation(name=name):
            return PRIMITIVES[name](x)
        case ops.Elementwise(function):
            return _FUNCTIONS[function](x, *others)
        case ops.Conv() as conv:
            return _convolve(conv, tensor, x, *others)
        case ops.MaxPool(rows=rows, columns=columns):
            return _max_pool(x, tensor.inputs[0].shape, rows, columns)
        case ops.DepthMax(channels):
            spare = -tensor.inputs[0].channels % channels
            whole = F.pad(x, (0, 0, 0, 0, 0, spare), value=-math.inf) if spare else x
            return whole.unflatten(1, (-1, channels)).max(1).values
        case ops.MatMul():
            return x @ others[0]
        case ops.Reduce("sum", axes):
            return x.sum(axes, keepdim=True)
        case ops.Reduce("max", axes):
            for axis in axes:  # unlike amax, this gives the whole gradient to the first of equals
                x = x.max(axis, keepdim=True).values
            return x
        case ops.BatchNorm(training):
            scale, bias, mean, variance = others
            return F.batch_norm(x, mean, variance, scale, bias, training, NORM_MOMENTUM, ops.NORM_EPSILON)
        case ops.Random():
            return torch.rand_like(x)
        case ops.StraightThrough():
            return x.detach().to(others[0].dtype) + (others[0] - others[0].detach())
        case ops.StopGradient():
            return x.detach()
        case ops.Repeat():
            return x.repeat(others[0].size(0), 1, 1, 1)
        case ops.Concat(axis):
            return torch.cat([x, *others], axis)
        case ops.Slice(axis, start, stop, step):
            return x[(slice(None),) * axis + (slice(start, stop, step),)]
        case ops.Pad(margins):
            return F.pad(x, [side for margin in reversed(margins) for side in margin])
        case ops.Upsample(factor):
            return F.interpolate(x, scale_factor=float(factor))
        case ops.Reshape(shape):
            return x.reshape(shape)
        case ops.Transpose(order):
            return x.permute(order)
    raise NotImplementedError(type(tensor.op).__name__)


def _convolve(conv: ops.Conv, result: Tensor, x: Value, weight: Value, bias: Value) -> Value:
    rows, columns = conv.rows, conv.columns
    if isinstance(given := result.inputs[2].op, ops.Constant) and not given.value.any():
        bias = None
    if conv == ops.POINTWISE and result.shape[2:] == (1, 1):
        return F.linear(x.flatten(1), weight.flatten(1), bias)[..., None, None]
    padding = (rows.before, columns.before)
    if padding != (rows.after, columns.after):
        x, padding = F.pad(x, (columns.before, columns.after, rows.before, rows.after)), (0, 0)
    strides, dilations = (rows.stride, columns.stride), (rows.dilation, columns.dilation)
    return torch.conv2d(x, weight, bias, strides, padding, dilations, conv.groups)


def _max_pool(x: Value, shape: ops.Shape, rows: ops.Window, columns: ops.Window) -> Value:
    size, stride = (rows.size, columns.size), (rows.stride, columns.stride)
    pairs = list(zip((rows, columns), shape[2:], strict=True))
    if all(w.before <= w.size // 2 and w._replace(after=w.before).count(n) == w.count(n) for w, n in pairs):
        return F.max_pool2d(x, size, stride, (rows.before, columns.before))
    return F.max_pool2d(
        F.pad(x, (columns.before, columns.after, rows.before, rows.after), value=-math.inf), size, stride
    )
