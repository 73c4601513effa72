"""Training on a CPU: stretches of a graph run on the native kernels, each as one op of PyTorch's autograd.

Whatever the native engine has no derivative for, and all arithmetic on parameters alone, stays with PyTorch.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from dusknet.engines.native.training import TrainingContext, TrainingProgram
from dusknet.engines.torch.lowering import NORM_MOMENTUM, lower
from dusknet.graph import ops
from dusknet.graph.autodiff import is_differentiable
from dusknet.graph.passes import Graph, Partition, expand_activations, fold_constants, rewrite, stretches
from dusknet.graph.tensor import Tensor, toposort, zeros
from dusknet.utils.lru import LruCache


class Hybrid:
    def __init__(self, graph: Graph, context: TrainingContext) -> None:
        graph = rewrite(fold_constants(expand_activations(graph)), _detach_draws)
        cut, self._outputs = stretches(graph, is_differentiable)
        self._stretches: list[tuple[Partition, Callable[..., Sequence[torch.Tensor]]]] = []
        for stretch in cut:
            if stretch.chosen and any(isinstance(x.op, ops.Conv) for x in toposort(stretch.graph)):
                self._stretches.append((stretch, _NativeStretch(stretch, context)))
            else:
                self._stretches.append(
                    (stretch, lower(stretch.graph, stretch.reads, torch.device("cpu"), torch.float32))
                )

    def __call__(self, named: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
        """Takes the input and the parameters."""
        values = dict(named)
        for stretch, run in self._stretches:
            values.update(zip(stretch.gives, run(*(values[name] for name in stretch.reads)), strict=True))
        return [values[name] for name in self._outputs]


def _detach_draws(x: Tensor) -> Tensor:
    """Random numbers need only a shape, so PyTorch can draw them all beforehand, and they end no stretch."""
    if not isinstance(x.op, ops.Random):
        return x
    return Tensor(x.op, Tensor(ops.Repeat(), zeros(1, *x.shape[1:]), next(t for t in toposort([x]) if t.varies)))


class _NativeStretch:
    def __init__(self, stretch: Partition, context: TrainingContext) -> None:
        self.names, self._context = stretch.reads, context
        self._graph = rewrite(stretch.graph, _as_map)
        tensors = toposort(stretch.graph)
        weights = (x.inputs[1].op for x in tensors if isinstance(x.op, ops.Conv))
        self.filters = {weight.name for weight in weights if isinstance(weight, ops.Input)}
        self._batched = next(x.op.name for x in tensors if isinstance(x.op, ops.Input) and x.shape[0] == ops.BATCH)
        self.watched = [isinstance(y.op, ops.StopGradient) for y in stretch.graph]
        self._learners: LruCache[object, TrainingProgram] = LruCache(
            2
        )  # a rank's last pass may be smaller than its others

    def __call__(self, *tensors: torch.Tensor) -> Sequence[torch.Tensor]:
        named = dict(zip(self.names, tensors, strict=True))
        wanted = tuple(name for name, tensor in named.items() if tensor.requires_grad and torch.is_grad_enabled())
        batch = len(named[self._batched])
        learner = self._learners.get(
            (batch, wanted), lambda: TrainingProgram(self._graph, wanted, batch, self._context)
        )
        outputs: Sequence[torch.Tensor] = _NativeOp.apply(self, learner, *tensors)  # type: ignore[no-untyped-call]
        return outputs


def _as_map(x: Tensor) -> Tensor:
    is_vector = isinstance(x.op, ops.Input) and len(x.shape) == 1
    return Tensor(x.op, shape=(1, *x.shape, 1, 1)) if is_vector else x


class _NativeOp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stretch: _NativeStretch, learner: TrainingProgram, *tensors: torch.Tensor) -> Any:
        named = dict(zip(stretch.names, tensors, strict=True))
        arrays = {name: _array(t.permute(0, 2, 3, 1) if name in stretch.filters else t) for name, t in named.items()}
        done = learner(arrays)
        for name, value in done.statistics:
            running = named[name].numpy()
            running += NORM_MOMENTUM * (value.ravel() - running)
        context.stretch, context.finish = stretch, done.backward
        context.shapes = {name: array.shape for name, array in arrays.items()}
        outputs = tuple(map(torch.from_numpy, done.outputs))
        context.mark_non_differentiable(*(y for y, watched in zip(outputs, stretch.watched, strict=True) if watched))
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *seeds: torch.Tensor) -> Any:
        gradients: dict[str, torch.Tensor] = {}
        for name, array in context.finish(list(map(_array, seeds))).items():
            gradient = torch.from_numpy(array.reshape(context.shapes[name]))
            gradients[name] = gradient.permute(0, 3, 1, 2) if name in context.stretch.filters else gradient
        return None, None, *map(gradients.get, context.stretch.names)


def _array(tensor: torch.Tensor) -> ops.Array:
    return np.ascontiguousarray(tensor.detach().numpy(), np.float32)
