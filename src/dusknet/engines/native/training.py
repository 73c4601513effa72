"""A graph's forward and backward pass over a whole batch, as one program that pauses between the two."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.planning.backward import GradientPlanner
from dusknet.engines.native.runtime.program import Program, Workspace
from dusknet.engines.native.runtime.thread_pool import Pool
from dusknet.graph import ops
from dusknet.graph.autodiff import Autodiff
from dusknet.graph.fusion import split_for_kernels
from dusknet.graph.ops import BATCH, Array
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor, toposort


class Statistic(NamedTuple):
    """Of the batch, for the running one that is the input of this name."""

    name: str
    value: Array


class Forward(NamedTuple):
    outputs: list[Array]
    statistics: list[Statistic]
    backward: Callable[[Sequence[Array]], dict[str, Array]]
    """From the outputs' gradients to those of the wanted inputs, each in its input's order. It can be called once."""


class TrainingContext:
    """The threads and memory that Learners share. Memory is kept for the next run of the same programs."""

    def __init__(self, threads: int, target: Target) -> None:
        self.pool, self.target = Pool(threads), target
        self.idle: dict[Program, Workspace] = {}


class TrainingProgram:
    """Inputs are contiguous float32: maps as NCHW, and filters as [filter][row][column][channel]."""

    def __init__(self, graph: Graph, wanted: Sequence[str], batch: int, context: TrainingContext) -> None:
        target, threads = context.target, context.pool.threads
        graph = split_for_kernels(graph)
        derivative = Autodiff(graph, batch)
        statistics = [
            (_name(running), value)
            for x, norm in derivative.norms.items()
            if x.op == ops.BatchNorm(training=True)
            for running, value in zip(
                x.inputs[3:], (norm.mean, _unbiased(norm.variance, derivative.cells(x))), strict=True
            )
        ]
        seeds = [Tensor(ops.Input(f"gradient {i}"), shape=y.shape) for i, y in enumerate(graph)]
        learning = [x for x in toposort(graph) if isinstance(x.op, ops.Input) and x.op.name in wanted]
        gradients = derivative.gradients(seeds, learning)
        early = [*derivative.outputs, *(value for _, value in statistics)]
        results = [*early, *gradients.values()]
        steps, self._inputs = GradientPlanner(target, threads, batch).plan(results, pause=len(early))
        self._program, self._context = Program(steps, target, threads), context
        self._shapes = [tuple(batch if size == BATCH else size for size in x.shape) for x in results]
        self._seeds, self._running = list(map(_name, seeds)), [name for name, _ in statistics]
        self._gradients = list(map(_name, gradients))

    def __call__(self, inputs: Mapping[str, Array]) -> Forward:
        """The inputs must stay unchanged until the backward pass is over."""
        program, pool, idle = self._program, self._context.pool, self._context.idle
        workspaces = [idle.pop(program, None) or Workspace(program, pool.threads)]
        results = [np.empty(shape, np.float32) for shape in self._shapes]

        def arguments(seeds: Sequence[Array]) -> list[Array]:
            given = {**inputs, **dict(zip(self._seeds, seeds, strict=True))}
            return [*(given[name] for name in self._inputs), *results]

        def backward(seeds: Sequence[Array]) -> dict[str, Array]:
            workspace = workspaces.pop()
            workspace.supply(arguments(seeds))
            workspace.resume(pool)
            idle[program] = workspace
            return dict(zip(self._gradients, results[early:], strict=True))

        count, early = len(self._seeds), len(self._seeds) + len(self._running)
        workspaces[0].run(pool, arguments(results[:count]))  # the seeds are not read yet
        if not self._gradients:
            idle[program] = workspaces.pop()
        return Forward(results[:count], list(map(Statistic, self._running, results[count:early])), backward)


def _name(x: Tensor) -> str:
    assert isinstance(x.op, ops.Input)
    return x.op.name


def _unbiased(variance: Tensor, cells: int) -> Tensor:
    return variance * (cells / max(1, cells - 1))
