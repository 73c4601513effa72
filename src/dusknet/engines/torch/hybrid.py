"""Training on a CPU: partitions of a graph run on the native kernels, each as one op of PyTorch's autograd.

Whatever the native engine has no derivative for, and all arithmetic on parameters alone, stays with PyTorch.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dusknet.engines.native.training import TrainingContext, TrainingProgram
from dusknet.engines.torch.lowering import NORM_MOMENTUM, lower
from dusknet.graph import ops
from dusknet.graph.autodiff import is_differentiable
from dusknet.graph.passes import Graph, Partition, expand_activations, fold_constants, partition, rewrite
from dusknet.graph.tensor import Tensor, toposort, zeros
from dusknet.utils.lru import LruCache


class Hybrid:
    """A graph as a differentiable function of its input and parameters, by name."""

    def __init__(self, graph: Graph, context: TrainingContext) -> None:
        graph = rewrite(fold_constants(expand_activations(graph)), _hoist_random)
        cut, self._outputs = partition(graph, is_differentiable)
        self._parts: list[tuple[Partition, Callable[..., Sequence[torch.Tensor]]]] = []
        for part in cut:
            if part.chosen and any(isinstance(x.op, ops.Conv) for x in toposort(part.graph)):
                self._parts.append((part, _NativePartition(part, context)))
            else:
                self._parts.append((part, lower(part.graph, part.reads, torch.device("cpu"), torch.float32)))

    def __call__(self, named: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        values = dict(named)
        for part, run in self._parts:
            values.update(zip(part.writes, run(*(values[name] for name in part.reads)), strict=True))
        return [values[name] for name in self._outputs]


def _hoist_random(x: Tensor) -> Tensor:
    """Random numbers need only a shape, so PyTorch can draw them all beforehand, and they cut no partition in two."""
    if not isinstance(x.op, ops.Random):
        return x
    return Tensor(x.op, Tensor(ops.Repeat(), zeros(1, *x.shape[1:]), next(t for t in toposort([x]) if t.varies)))


class _NativePartition:
    """A partition that runs on the native kernels, compiled for each batch size and set of wanted gradients."""

    def __init__(self, part: Partition, context: TrainingContext) -> None:
        self.names, self._context = part.reads, context
        self._graph = rewrite(part.graph, _as_map)
        tensors = toposort(part.graph)
        weights = (x.inputs[1].op for x in tensors if isinstance(x.op, ops.Conv))
        self.filters = {weight.name for weight in weights if isinstance(weight, ops.Input)}
        self._batched = next(x.op.name for x in tensors if isinstance(x.op, ops.Input) and x.shape[0] == ops.BATCH)
        self.detached = [isinstance(y.op, ops.StopGradient) for y in part.graph]
        self._programs: LruCache[object, TrainingProgram] = LruCache(2)  # a rank's last pass may be the smaller

    def __call__(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        named = dict(zip(self.names, tensors, strict=True))
        wanted = tuple(name for name, tensor in named.items() if tensor.requires_grad and torch.is_grad_enabled())
        batch = len(named[self._batched])
        make = functools.partial(TrainingProgram, self._graph, wanted, batch, self._context)
        program = self._programs.get((batch, wanted), make)
        outputs: Sequence[torch.Tensor] = _NativeOp.apply(self, program, *tensors)  # type: ignore[no-untyped-call]
        return outputs


def _as_map(x: Tensor) -> Tensor:
    """Gives a vector of parameters the shape (1, channels, 1, 1), which autodiff needs."""
    is_vector = isinstance(x.op, ops.Input) and len(x.shape) == 1
    return Tensor(x.op, shape=(1, *x.shape, 1, 1)) if is_vector else x


class _NativeOp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, part: _NativePartition, program: TrainingProgram, *tensors: torch.Tensor) -> Any:
        named = dict(zip(part.names, tensors, strict=True))
        arrays = {name: _array(t.permute(0, 2, 3, 1) if name in part.filters else t) for name, t in named.items()}
        done = program(arrays)
        for name, value in done.statistics:
            running = named[name].numpy()
            running += NORM_MOMENTUM * (value.ravel() - running)
        context.part, context.finish = part, done.backward
        context.shapes = {name: array.shape for name, array in arrays.items()}
        outputs = tuple(map(torch.from_numpy, done.outputs))
        context.mark_non_differentiable(*(y for y, detached in zip(outputs, part.detached, strict=True) if detached))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *seeds: torch.Tensor) -> Any:
        gradients: dict[str, torch.Tensor] = {}
        for name, array in context.finish(list(map(_array, seeds))).items():
            gradient = torch.from_numpy(array.reshape(context.shapes[name]))
            gradients[name] = gradient.permute(0, 3, 1, 2) if name in context.part.filters else gradient
        return None, None, *map(gradients.get, context.part.names)


def _array(tensor: torch.Tensor) -> ops.Array:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)
