"""A graph's forward and backward pass over a whole batch, as one program that pauses between the two."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.runtime.program import Program, Workspace
from dusknet.engines.native.runtime.thread_pool import ThreadPool
from dusknet.graph import ops
from dusknet.graph.autodiff import Autodiff
from dusknet.graph.fusion import split_for_kernels
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor, toposort


class Forward(NamedTuple):
    """The results of a forward pass."""

    outputs: list[Array]
    statistics: list[tuple[str, Array]]
    """Each batch norm's mean and variance over the batch, by the name of the running statistic that it updates."""
    backward: Callable[[Sequence[Array]], dict[str, Array]]
    """Runs the backward pass, once: from the outputs' gradients to the wanted inputs', each in its input's layout."""


class TrainingContext:
    """The thread pool that training programs share, and each program's idle workspace, kept for its next run."""

    def __init__(self, threads: int, target: Target) -> None:
        self.pool, self.target = ThreadPool(threads), target
        self.idle: dict[Program, Workspace] = {}


class TrainingProgram:
    """A graph's forward and backward pass, compiled for one batch size.

    Its inputs are contiguous float32: maps as NCHW, and filters as [filter][row][column][channel].
    """

    def __init__(self, graph: Graph, wanted: Sequence[str], batch: int, context: TrainingContext) -> None:
        target, threads = context.target, context.pool.threads
        graph = split_for_kernels(graph)
        autodiff = Autodiff(graph, batch)
        statistics = []
        for x, norm in autodiff.norms.items():
            if x.op == ops.BatchNorm(training=True):
                unbiased = norm.variance * (autodiff.cells(x) / max(1, autodiff.cells(x) - 1))
                statistics += [(_name(x.inputs[3]), norm.mean), (_name(x.inputs[4]), unbiased)]
        seeds = [Tensor(ops.Input(f"gradient {i}"), shape=y.shape) for i, y in enumerate(graph)]
        learned = [x for x in toposort(graph) if isinstance(x.op, ops.Input) and x.op.name in wanted]
        gradients = autodiff.gradients(seeds, learned)
        early = [*autodiff.outputs, *(value for _, value in statistics)]
        results = [*early, *gradients.values()]
        plan = Planner(target, threads, batch, "exact").plan(results, pause=len(early))
        self._program, self._context = Program(plan, target, threads), context
        self._shapes = [ops.with_batch(x.shape, batch) for x in results]
        self._seeds, self._running = list(map(_name, seeds)), [name for name, _ in statistics]
        self._gradients = list(map(_name, gradients))

    def __call__(self, inputs: Mapping[str, Array]) -> Forward:
        """Runs the forward pass. The inputs must stay unchanged until the backward pass is over."""
        program, pool, idle = self._program, self._context.pool, self._context.idle
        workspaces = [idle.pop(program, None) or Workspace(program, pool)]
        results = [np.empty(shape, np.float32) for shape in self._shapes]

        def arguments(seeds: Sequence[Array]) -> list[Array]:
            given = {**inputs, **dict(zip(self._seeds, seeds, strict=True))}
            return [*(given[name] for name in program.plan.inputs), *results]

        def backward(seeds: Sequence[Array]) -> dict[str, Array]:
            workspace = workspaces.pop()
            workspace.resume(arguments(seeds))
            idle[program] = workspace
            return dict(zip(self._gradients, results[early:], strict=True))

        count, early = len(self._seeds), len(self._seeds) + len(self._running)
        workspaces[0].run(arguments(results[:count]))  # the seeds are not read yet
        if not self._gradients:
            idle[program] = workspaces.pop()
        return Forward(results[:count], list(zip(self._running, results[count:early], strict=True)), backward)


def _name(x: Tensor) -> str:
    assert isinstance(x.op, ops.Input)
    return x.op.name
