"""A network's training passes on the native kernels, and when those are faster than PyTorch's."""

from collections.abc import Collection, Sequence

import torch

from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.training import TrainingContext
from dusknet.engines.torch.hybrid import Hybrid
from dusknet.graph.autodiff import is_differentiable
from dusknet.graph.ops import StopGradient
from dusknet.graph.passes import flops_of
from dusknet.graph.tensor import Tensor, toposort
from dusknet.nn import Network
from dusknet.training.tasks.base import Task
from dusknet.utils.lru import LruCache

_LEAST_SHARE = 0.98
"""The share of the arithmetic that the native kernels must cover, since PyTorch gets one thread for the rest."""
_LEAST_VALUES = 3e7
"""The values that an average layer must compute over a whole run, to make up for the time of compiling it."""
_SIZES = 10
"""The input sizes that a run with random=1 compiles, roughly."""


def native_training_is_faster(task: Task) -> bool:
    net, samples = task.architecture.build(), task.rows * task.setting("max_batches")
    tensors = toposort(net.outputs)
    covered = sum(flops_of(x) for x in tensors if is_differentiable(x)) >= _LEAST_SHARE * sum(map(flops_of, tensors))
    long_enough = samples * sum(y.size for y in net.outputs) >= _LEAST_VALUES * len(net.outputs) * (
        1 if task.has_fixed_size else _SIZES
    )
    return covered and long_enough and not net.states


class Accelerated:
    """Computes `network(x, layers)` on the native kernels. No gradient flows back from the `detached` layers."""

    def __init__(self, network: Network, layers: Sequence[int], detached: Collection[int], threads: int) -> None:
        self._network, self._layers, self._detached, self._context = (
            network,
            layers,
            detached,
            TrainingContext(threads, host()),
        )
        self._variants: LruCache[object, Hybrid] = LruCache(32)  # random=1 goes through a dozen sizes or two
        self._shape = torch.Size()

    def __call__(self, x: torch.Tensor) -> list[torch.Tensor]:
        network = self._network
        training = frozenset(index for index, layer in enumerate(network.layers) if layer.training)

        def make() -> Hybrid:
            outputs = network.architecture.build((x.shape[3], x.shape[2]), training=training).outputs
            graph = [Tensor(StopGradient(), outputs[i]) if i in self._detached else outputs[i] for i in self._layers]
            return Hybrid(graph, self._context)

        if x.shape != self._shape:  # only one size at a time holds the memory of a whole pass
            self._context.idle.clear()
            self._shape = x.shape
        named = dict(zip((spec.name for spec in network.specs), network.tensors(), strict=True))
        return self._variants.get((x.shape[1:], training), make)({"input": x, **named})
