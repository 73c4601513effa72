"""Runs chosen layers of one network on an engine, and keeps recurrent state between calls."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from dusknet.engines.base import DeviceArray, Engine, Executable, Timing
from dusknet.errors import DusknetError
from dusknet.graph.ops import BATCH, Array, Gate, Scalar
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor
from dusknet.layers.base import Builder
from dusknet.layers.head import Head
from dusknet.utils.fork import reset_after_fork
from dusknet.utils.lru import LruCache

Layers = tuple[int, ...]

_KEPT = 4
"""Choices of layers that stay compiled. Each has its own copy of the weights."""
KEEP_ALL = -1.0
"""A threshold that every cell passes."""


class Runner:
    def __init__(self, net: Builder, engine: Engine) -> None:
        self._net, self._engine = net, engine
        self._compiled: LruCache[Layers, tuple[Executable, list[str]]] = LruCache(_KEPT)
        self.state: dict[str, Array] = {}
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def graph(self, layers: Sequence[int]) -> tuple[Graph, list[str]]:
        """A graph of the layers' outputs, with heads gated, and of the next recurrent states; and the states' names."""
        (graph, states), threshold = self._net.graph(layers), Tensor(Scalar("threshold"), shape=(BATCH, 1, 1, 1))
        for position, index in enumerate(layers):
            if isinstance(head := self._net.layers[index], Head) and head.objectness_channels:
                graph[position] = Tensor(Gate(head.objectness_channels), graph[position], threshold)
                graph[position].layer = index
        return graph, states

    def compiled(self, layers: Layers) -> tuple[Executable, list[str]]:
        """The compiled `graph`, and the names of its states."""

        def make() -> tuple[Executable, list[str]]:
            graph, states = self.graph(layers)
            return self._engine.compile(graph), states

        return self._compiled.get(layers, make)

    def __call__(self, x: DeviceArray, layers: Layers, steps: int, threshold: float | None = None) -> list[Array]:
        """The layers' outputs. Heads may give zeros for the cells whose objectness does not pass `threshold`."""
        return self._engine.download(self.on_device(x, layers, steps, threshold))

    def on_device(self, x: DeviceArray, layers: Layers, steps: int, threshold: float | None) -> list[DeviceArray]:
        """Like a call, but the outputs of a single time step stay where the engine keeps them."""
        run, states = self.compiled(layers)
        batch = len(x) // steps if states else len(x)
        gate = {"threshold": np.full((batch, 1), KEEP_ALL if threshold is None else threshold, np.float32)}
        if not states:
            return run({"input": x, **gate})
        with self._lock:
            state, results = self._state_for(states, batch), []
            for start in range(0, len(x), batch):
                outputs = run({"input": x[start : start + batch], **gate, **state})
                results.append(outputs[: len(layers)])
                state = dict(zip(states, self._engine.download(outputs[len(layers) :]), strict=True))
            self.state = self.state | state
        return [y[0] if steps == 1 else np.concatenate(self._engine.download(y)) for y in zip(*results, strict=True)]

    def profile(self, layers: Layers) -> list[Timing]:
        """Runs one random sample, from zero state, a stage at a time."""
        run, states = self.compiled(layers)
        x = np.random.default_rng(0).random((1, *self._net.input.shape[1:]), np.float32)
        with self.from_zero_state():
            return run.profile({"input": x, "threshold": np.array([KEEP_ALL]), **self._state_for(states, 1)})

    def reset(self) -> None:
        with self._lock:
            self.state = {}

    @contextmanager
    def from_zero_state(self) -> Iterator[None]:
        """Within the block, recurrent state starts at zero. Afterwards the earlier state is back."""
        held, self.state = self.state, {}
        try:
            yield
        finally:
            self.state = held

    def _state_for(self, names: Sequence[str], batch: int) -> dict[str, Array]:
        for held in self.state.values():
            if len(held) != batch:
                raise DusknetError(f"the recurrent state is for a batch of {len(held)}, not {batch}; call reset()")
        fresh = {name: np.zeros((batch, *self._net.states[name].shape[1:]), np.float32) for name in names}
        return {name: self.state.get(name, zeros) for name, zeros in fresh.items()}
