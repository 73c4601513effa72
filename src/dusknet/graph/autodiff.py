"""Reverse-mode autodiff: extends a graph by its backward pass. Rules belong to ops, so no layer needs one.

What the forward kernels never store, such as the steps of an activation, is computed again where it is needed.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.graph import gradient_ops, ops
from dusknet.graph.fusion import fuse
from dusknet.graph.ops import BATCH, Shape, Window
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor, if_greater, toposort, zeros

_VJPS: dict[str, Sequence[Callable[..., Tensor] | None]] = {
    # Vector-Jacobian products. For each argument: its gradient, from the result y, y's gradient g, and the arguments.
    "add": [lambda g, y, a, b: g, lambda g, y, a, b: g],
    "subtract": [lambda g, y, a, b: g, lambda g, y, a, b: g * -1],
    "multiply": [lambda g, y, a, b: g * b, lambda g, y, a, b: g * a],
    "divide": [lambda g, y, a, b: g / b, lambda g, y, a, b: g / b * y * -1],
    "maximum": [lambda g, y, a, b: if_greater(a, b, g, 0), lambda g, y, a, b: if_greater(a, b, 0, g)],
    "minimum": [lambda g, y, a, b: if_greater(b, a, g, 0), lambda g, y, a, b: if_greater(b, a, 0, g)],
    "power": [lambda g, y, a, b: g * b * a ** (b - 1), None],
    "exp": [lambda g, y, a: g * y],
    "sqrt": [lambda g, y, a: g * 0.5 / y],
    "floor": [None],
    "abs": [lambda g, y, a: if_greater(a, 0, g, if_greater(0, a, g * -1, 0))],
    "tanh": [lambda g, y, a: g * (1 - y * y)],
    "sigmoid": [lambda g, y, a: g * y * (1 - y)],
    "if_greater": [
        None,
        None,
        lambda g, y, a, b, *_: if_greater(a, b, g, 0),
        lambda g, y, a, b, *_: if_greater(a, b, 0, g),
    ],
}


def is_differentiable(x: Tensor) -> bool:
    """Whether `Autodiff` has a rule for a tensor's op."""
    if len(x.shape) != 4 or x.shape[0] != BATCH:
        return False
    match x.op:
        case ops.Conv(rows, columns, groups):
            modest_margins = all(window.before < window.span for window in (rows, columns))
            return modest_margins and (groups == 1 or groups == x.channels == x.inputs[0].channels)
        case ops.MaxPool(rows, columns):
            countable = math.prod(x.inputs[0].shape[2:]) <= 2**24  # the argmax is stored as float32
            return countable and all(max(window.before, window.after) < window.size for window in (rows, columns))
        case ops.Elementwise():
            return all(len(source.shape) in (0, 4) for source in x.inputs)
        case ops.Concat(axis=1) | ops.Slice(axis=1 | 2 | 3, step=1) | ops.Reduce(function="sum"):
            return True
    return isinstance(x.op, ops.Pad | ops.Upsample | ops.BatchNorm | ops.StopGradient)


class Norm(NamedTuple):
    """A batch norm's statistics and its resulting affine map, each with a value for each channel."""

    mean: Tensor
    variance: Tensor
    inverse_std: Tensor
    gain: Tensor
    shift: Tensor


class Autodiff:
    """A graph's forward pass, and gradients on demand. Parameters must be Inputs, and vectors (1, channels, 1, 1)."""

    def __init__(self, graph: Graph, batch: int) -> None:
        self._graph, self._order, self._batch = graph, toposort(graph), batch
        self.norms: dict[Tensor, Norm] = {}
        self._forward: dict[Tensor, Tensor] = {}
        for x in self._order:
            self._forward[x] = self._build(x, [self._forward[source] for source in x.inputs])
        self.outputs = [self._forward[x] for x in graph]
        self._stored = {group.result for group in fuse(self.outputs)}
        self._value = functools.cache(self._recompute)

    def gradients(self, seeds: Sequence[Tensor], wanted: Sequence[Tensor]) -> Mapping[Tensor, Tensor]:
        """From the outputs' gradients to those of the wanted inputs. One that no gradient reaches is left out."""
        requires_grad = set(wanted)
        for x in self._order:
            if not requires_grad.isdisjoint(x.inputs) and not isinstance(x.op, ops.StopGradient):
                requires_grad.add(x)
        contributions = {x: [seed] for x, seed in zip(self._graph, seeds, strict=True)}
        totals = {}
        for x in reversed(self._order):
            if x not in contributions or x not in requires_grad:
                continue
            # Contributions are added only now, so that their sum and what follows fuse with the last one's kernel.
            totals[x] = sum(contributions[x][1:], contributions[x][0])
            for source, share in zip(x.inputs, self._rule(x, totals[x]), strict=False):
                if share is not None and source in requires_grad:
                    contributions.setdefault(source, []).append(share)
        return {x: totals[x] for x in wanted if x in totals}

    def _build(self, x: Tensor, inputs: Sequence[Tensor]) -> Tensor:
        match x.op:
            case ops.BatchNorm(training):
                if x not in self.norms:
                    self.norms[x] = self._norm(training, *inputs)
                return inputs[0] * self.norms[x].gain + self.norms[x].shift
            case ops.Conv() if inputs[2].varies:
                return Tensor(x.op, *inputs[:2], zeros(x.channels)) + inputs[2]
            case ops.StopGradient():
                return inputs[0]
        return Tensor(x.op, *inputs) if inputs else x

    def _recompute(self, x: Tensor) -> Tensor:
        """A forward value for the backward pass: the stored one, or else its elementwise ops again."""
        if self._forward[x] in self._stored or not isinstance(x.op, ops.Elementwise | ops.BatchNorm):
            return self._forward[x]
        return self._build(x, [self._value(source) for source in x.inputs])

    def cells(self, x: Tensor) -> int:
        """Values in one channel of the whole batch."""
        return self._batch * x.shape[2] * x.shape[3]

    def _norm(self, training: bool, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Norm:
        if training:
            # Measured from a rough mean, the variance is accurate after one pass.
            row, column = x.shape[2] // 2, x.shape[3] // 2
            rough = x.slice(2, row, row + 1).slice(3, column, column + 1).sum(0) * (1 / self._batch)
            offset, square = (total * (1 / self.cells(x)) for total in _moments(x, x, rough, rough))
            mean, variance = rough + offset, (square - offset * offset).maximum(0)
        inverse_std = (variance + ops.NORM_EPSILON) ** -0.5
        gain = scale * inverse_std
        return Norm(mean, variance, inverse_std, gain, bias - mean * gain)

    def _rule(self, y: Tensor, g: Tensor) -> Sequence[Tensor | None]:
        """The gradients of y's inputs, given its own. Those that nothing uses drop out of the graph."""
        if not y.inputs:
            return []
        x, *others = arguments = [self._value(source) for source in y.inputs]
        match y.op:
            case ops.Elementwise(function):
                return [
                    _summed_to(vjp(g, self._value(y), *arguments), source.shape) if vjp and source.varies else None
                    for vjp, source in zip(_VJPS[function], arguments, strict=True)
                ]
            case ops.Conv() as conv:
                weight_gradient = _weight_gradient(conv, x, g)
                return [_input_gradient(conv, x, others[0], g), weight_gradient, _summed_to(g, (1, g.channels, 1, 1))]
            case ops.BatchNorm(training):
                return self._norm_rule(self.norms[y], training, x, g)
            case ops.MaxPool(rows, columns):
                argmax = Tensor(gradient_ops.PoolArgmax(rows, columns), x)
                return [Tensor(gradient_ops.MaxUnpool(rows, columns, *x.shape[2:]), argmax, g)]
            case ops.Concat():
                edges = np.cumsum([0, *(source.channels for source in arguments)]).tolist()
                return [g.slice(1, *edges[i : i + 2]) for i in range(len(arguments))]
            case ops.Slice(axis, start, stop):
                return [g.pad((start, x.shape[axis] - stop), *[(0, 0)] * (3 - axis))]
            case ops.Pad(margins):
                for axis in (1, 2, 3):
                    g = g.slice(axis, margins[axis][0], margins[axis][0] + x.shape[axis])
                return [g]
            case ops.Upsample(factor):
                return [g.filter(np.ones((factor, factor)), Window(factor, factor), Window(factor, factor))]
            case ops.Reduce():
                return [x * 0 + g]
        raise NotImplementedError(type(y.op).__name__)

    def _norm_rule(self, norm: Norm, training: bool, x: Tensor, g: Tensor) -> list[Tensor]:
        """The gradients of a batch norm's input, scale and bias (Ioffe and Szegedy)."""
        total, product = _moments(g, x, zeros(*norm.mean.shape), norm.mean)
        scale_gradient = product * norm.inverse_std
        if not training:
            return [g * norm.gain, scale_gradient, total]
        share = norm.gain * (-1 / self.cells(x))
        x_coefficient = share * scale_gradient * norm.inverse_std
        offset = share * total - x_coefficient * norm.mean
        return [g * norm.gain + (x * x_coefficient + offset), scale_gradient, total]


def _moments(*inputs: Tensor) -> tuple[Tensor, Tensor]:
    sums = Tensor(gradient_ops.Moments(), *inputs).sum(0, 2)
    return sums.slice(3, 0, 1), sums.slice(3, 1, 2)


def _summed_to(g: Tensor, shape: Shape) -> Tensor:
    """Sums a gradient over the axes along which its tensor was broadcast."""
    wide = [axis for axis in range(4) if g.shape[axis] != shape[axis]]
    return g.sum(*wide) if wide else g


def _weight_gradient(conv: ops.Conv, x: Tensor, g: Tensor) -> Tensor:
    if conv.groups == 1:
        return Tensor(gradient_ops.WeightGradient(conv.rows, conv.columns), x, g)
    return Tensor(gradient_ops.DepthwiseGradient(conv.rows, conv.columns), x, g).sum(0, 2)


def _input_gradient(conv: ops.Conv, x: Tensor, weight: Tensor, g: Tensor) -> Tensor:
    """A convolution with the flipped weights, over the gradient with zeros where the stride skipped."""
    windows = conv.rows, conv.columns
    operands = Tensor(gradient_ops.FlippedWeights(conv.groups > 1), weight), zeros(x.channels)

    def back(axis: int, length: int) -> Window:
        window = windows[axis - 2]
        before, after = window.span - 1 - window.before, x.shape[axis] + window.before - length
        return window._replace(stride=1, before=before, after=after)

    if conv.groups == 1 and g.channels >= 8 and all((w.size, w.stride, w.dilation) == (3, 2, 1) for w in windows):
        rows, columns = (back(axis, 2 * g.shape[axis]) for axis in (2, 3))
        if min(rows.after, columns.after) >= 0:
            return Tensor(gradient_ops.TransposedConv(rows, columns), g, *operands)
    factor = math.lcm(conv.rows.stride, conv.columns.stride)
    g = g.spread(factor)
    for axis, window in enumerate(windows, 2):
        g = g.slice(axis, 0, g.shape[axis], factor // window.stride)
        g = g.slice(axis, 0, min(g.shape[axis], x.shape[axis] + window.before))
    return Tensor(ops.Conv(back(2, g.shape[2]), back(3, g.shape[3]), conv.groups), g, *operands)
