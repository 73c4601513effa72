"""The native engine as a Model sees it: graphs in, arrays out, from any thread or process."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from dusknet.engines.base import THRESHOLD, Timing
from dusknet.engines.native.codegen.target import Target, host
from dusknet.engines.native.planning.objectness_gate import KEEP_ALL, sieve
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.runtime.program import Program, Workspace
from dusknet.engines.native.runtime.thread_pool import Pool
from dusknet.engines.native.schedule.memory import INPUT_FLAG, OUTPUT_FLAG
from dusknet.engines.native.schedule.plan import Plan, Step
from dusknet.errors import DusknetError, NotFiniteError
from dusknet.graph.ops import Array, Input
from dusknet.graph.passes import Graph, for_inference
from dusknet.graph.reordering import mix_before_upsampling, pool_before_activating
from dusknet.graph.tensor import toposort

_LARGEST_ARENA = 2**31
"""Floats."""


class _Crew:
    """Some threads, with memory for each program that they have run."""

    def __init__(self, threads: int) -> None:
        self.pool = Pool(threads)
        self._workspaces: WeakKeyDictionary[Program, Workspace] = WeakKeyDictionary()

    def workspace(self, program: Program) -> Workspace:
        if program not in self._workspaces:
            self._workspaces[program] = Workspace(program, self.pool.threads)
        return self._workspaces[program]


class NativeEngine:
    def __init__(self, parameters: Mapping[str, Array], threads: int, target: Target | None = None) -> None:
        self.parameters, self.threads, self.target = parameters, threads, target or host()
        self._forget_threads()
        _engines.add(self)

    def _forget_threads(self) -> None:
        self._lock = threading.Lock()
        self._crew: _Crew | None = None
        self._local = threading.local()

    def compile(self, graph: Graph, objectness: Sequence[Sequence[int]] = ()) -> "NativeNetwork":
        graph = mix_before_upsampling(for_inference(pool_before_activating(graph), self.parameters))
        return NativeNetwork(self, sieve(graph, objectness))

    def program(self, plan: Plan) -> Program:
        return Program(plan, self.target, self.threads)

    def work_alone(self) -> None:
        """From now on the calling thread runs by itself, side by side with others, instead of taking turns."""
        self._local.crew = _Crew(1)

    @contextmanager
    def turn(self, program: Program) -> Iterator[tuple[Workspace, Pool]]:
        if crew := getattr(self._local, "crew", None):
            yield crew.workspace(program), crew.pool
            return
        with self._lock:
            crew = self._crew = self._crew or _Crew(self.threads)
            yield crew.workspace(program), crew.pool


_engines: WeakSet[NativeEngine] = WeakSet()


def _after_fork() -> None:
    """A child has none of its parent's threads, and may have a lock that one of them held."""
    for engine in _engines:
        engine._forget_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class NativeNetwork:
    """A graph, compiled for one sample at a time."""

    def __init__(self, engine: NativeEngine, graph: Graph) -> None:
        self._engine = engine
        self._shapes = [output.shape[1:] for output in graph]
        self._input_shapes = {x.op.name: x.shape[1:] for x in toposort(graph) if isinstance(x.op, Input)}
        steps, self._inputs = Planner(engine.target, engine.threads).plan(graph)
        self.program = engine.program(steps)
        if self.program.schedule.arena > _LARGEST_ARENA:
            needed, limit = (f"{floats / 2**28:.0f} GB" for floats in (self.program.schedule.arena, _LARGEST_ARENA))
            raise DusknetError(f"the network's maps need {needed} of memory, and may have {limit}; use a smaller size")

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        batch = len(inputs["input"])
        arguments = self._arguments(inputs, batch)
        with self._engine.turn(self.program) as (workspace, pool):
            side_by_side = pool.threads if self.program.runs_apart else 1
            samples = [[argument[sample] for argument in arguments] for sample in range(batch)]
            first = 0
            while first < batch:
                if 1 < side_by_side <= batch - first:
                    workspace.run_apart(pool, samples[first : first + side_by_side])
                    first += side_by_side
                else:
                    workspace.run(pool, samples[first])
                    first += 1
                if workspace.flags[INPUT_FLAG] or workspace.flags[OUTPUT_FLAG]:
                    raise NotFiniteError("input" if workspace.flags[INPUT_FLAG] else "output")
        return arguments[len(self._inputs) :]

    def profile(self) -> list[Timing]:
        """Runs a random sample a stage at a time."""
        random = np.random.default_rng(0)
        inputs = {name: random.random(shape, np.float32) for name, shape in self._input_shapes.items()}
        inputs.pop(THRESHOLD, None)
        arguments, timings = self._arguments(inputs, 1), []
        with self._engine.turn(self.program) as (workspace, pool):
            workspace.start(arguments)
            for index, stage in enumerate(self.program.schedule.stages):
                start = time.perf_counter()
                workspace.run_stages(pool, index, index + 1)
                seconds = time.perf_counter() - start
                labels = [step.kernel.label if isinstance(step, Step) else "numpy" for step in stage.steps]
                timings.append(Timing([step.layer or 0 for step in stage.steps], labels, seconds))
        return timings

    def _arguments(self, inputs: Mapping[str, Array], batch: int) -> list[Array]:
        inputs = {THRESHOLD: np.full((batch, 1), KEEP_ALL), **inputs}
        given = [np.ascontiguousarray(inputs[name], np.float32) for name in self._inputs]
        return [*given, *(np.empty((batch, *shape), np.float32) for shape in self._shapes)]
