"""The native engine: compiles graphs to generated kernels, and runs them from any thread or process."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import numpy as np

from dusknet.engines.base import Arrays, Precision, Timing
from dusknet.engines.native import resize
from dusknet.engines.native.codegen.target import Target
from dusknet.engines.native.instruction_sets import host, microkernels
from dusknet.engines.native.planning.objectness_gate import lower_gates
from dusknet.engines.native.planning.planner import Planner
from dusknet.engines.native.runtime.program import Program, Workspace
from dusknet.engines.native.runtime.thread_pool import ThreadPool
from dusknet.engines.native.schedule.memory import INPUT_FLAG, OUTPUT_FLAG
from dusknet.errors import NotFiniteError
from dusknet.graph.equalization import equalize_channels
from dusknet.graph.evaluate import Evaluator
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph, for_inference, input_names
from dusknet.graph.reordering import convolve_before_upsampling, pool_before_activating
from dusknet.graph.tensor import Tensor
from dusknet.utils.fork import reset_after_fork
from dusknet.utils.lru import LruCache
from dusknet.vision.fit import Fit
from dusknet.vision.pictures import Pixels

_MOST_ARENA_BYTES = 8 << 30


class _Context:
    """A thread pool, with a workspace for each program that it has run."""

    def __init__(self, threads: int) -> None:
        self.pool = ThreadPool(threads)
        self._workspaces: WeakKeyDictionary[Program, Workspace] = WeakKeyDictionary()

    def workspace(self, program: Program) -> Workspace:
        if program not in self._workspaces:
            self._workspaces[program] = Workspace(program, self.pool)
        return self._workspaces[program]


class NativeEngine:
    batch = 1

    def __init__(
        self, parameters: Arrays, threads: int, precision: Precision = "exact", target: Target | None = None
    ) -> None:
        self.parameters, self.threads, self.precision, self.target = parameters, threads, precision, target or host()
        self._resizes: LruCache[object, Program] = LruCache(16)
        self.after_fork()
        reset_after_fork(self)

    def __str__(self) -> str:
        return f"{self.target.isa}, {self.threads} thread{'s' * (self.threads > 1)}"

    def after_fork(self) -> None:
        """A child process has none of its parent's threads, and may have a lock that one of them held."""
        self._lock, self._local = threading.Lock(), threading.local()
        self._context: _Context | None = None

    def optimize(self, graph: Graph) -> Graph:
        """The passes that come before planning."""
        graph = convolve_before_upsampling(for_inference(pool_before_activating(graph), self.parameters))
        quantizes = any(kind.quantized for kind in microkernels(self.target, self.precision))
        return lower_gates(equalize_channels(graph) if quantizes else graph)

    def compile(self, graph: Graph) -> "NativeExecutable":
        return NativeExecutable(self, self.optimize(graph))

    def view(self, output: Tensor) -> Callable[[Array], Array]:
        evaluate, (name,) = Evaluator([output]), input_names([output])
        return lambda x: evaluate({name: x})[0]

    def prepare_picture(self, pixels: Pixels) -> Pixels:
        return pixels  # the resize kernel reads any view where it lies

    def preprocess(self, pictures: Sequence[Pixels], fits: Sequence[Fit]) -> Array:
        (pixels,), (fit,) = pictures, fits
        return self.resize(pixels, fit)

    def resize(self, pixels: Pixels, fit: Fit, gain: float = 1 / 255) -> Array:
        """A picture as a float32 NCHW batch of one, with its values multiplied by `gain`."""
        kernel, arguments = resize.prepare(pixels, fit, gain)
        planes = np.empty((1, kernel.channels, kernel.height, kernel.width), np.float32)
        program = self._resizes.get(kernel, lambda: Program(resize.plan_for(kernel), self.target, self.threads))
        with self.acquire(program) as (workspace, _):
            workspace.run([*arguments, planes])
        return planes

    def download(self, arrays: Sequence[Array]) -> list[Array]:
        return list(arrays)

    def use_thread_context(self) -> None:
        self._local.context = _Context(1)

    @contextmanager
    def acquire(self, program: Program) -> Iterator[tuple[Workspace, int]]:
        """A workspace and its number of threads: the calling thread's own, or else the shared one, under the lock."""
        if context := getattr(self._local, "context", None):
            yield context.workspace(program), 1
            return
        with self._lock:
            context = self._context = self._context or _Context(self.threads)
            yield context.workspace(program), self.threads


class NativeExecutable:
    """A graph, compiled for one sample. A batch runs it once for each."""

    def __init__(self, engine: NativeEngine, graph: Graph) -> None:
        self._engine, self._shapes = engine, [output.shape[1:] for output in graph]
        plan = Planner(engine.target, engine.threads, 1, engine.precision).plan(graph)
        self.program = Program(plan, engine.target, engine.threads, limit=_MOST_ARENA_BYTES)

    def __call__(self, inputs: Arrays) -> list[Array]:
        arguments, batch, first = self._arguments(inputs), len(inputs["input"]), 0
        samples = [[argument[sample] for argument in arguments] for sample in range(batch)]
        with self._engine.acquire(self.program) as (workspace, threads):
            while first < batch:
                if self.program.is_batch_parallel and 1 < threads <= batch - first:
                    workspace.run_batch_parallel(samples[first : first + threads])
                    first += threads
                else:
                    workspace.run(samples[first])
                    first += 1
                if workspace.flags[INPUT_FLAG] or workspace.flags[OUTPUT_FLAG]:
                    raise NotFiniteError("input" if workspace.flags[INPUT_FLAG] else "output")
        return arguments[len(self.program.plan.inputs) :]

    def profile(self, inputs: Arrays) -> list[Timing]:
        with self._engine.acquire(self.program) as (workspace, _):
            times = workspace.time_stages(self._arguments(inputs))
        stages = zip((stage.steps for stage in self.program.schedule.stages), times, strict=True)
        return [Timing([s.layer or 0 for s in steps], [s.label for s in steps], seconds) for steps, seconds in stages]

    def _arguments(self, inputs: Arrays) -> list[Array]:
        given = [np.ascontiguousarray(inputs[name], np.float32) for name in self.program.plan.inputs]
        return [*given, *(np.empty((len(inputs["input"]), *shape), np.float32) for shape in self._shapes)]
