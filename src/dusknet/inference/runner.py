"""Runs chosen layers of one network on an engine, and keeps recurrent state between calls."""

import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from dusknet.engines.base import THRESHOLD, Engine, Runnable
from dusknet.errors import DusknetError
from dusknet.graph.ops import Array
from dusknet.layers.base import Builder
from dusknet.layers.head import Head
from dusknet.utils.lru import LruCache

_KEPT = 4
"""Choices of layers that stay compiled. Each has its own copy of the weights."""


class Compiled(NamedTuple):
    run: Runnable
    states: list[str]


class Runner:
    def __init__(self, net: Builder, engine: Engine) -> None:
        self._net, self._engine = net, engine
        self._compiled: LruCache[tuple[int, ...], Compiled] = LruCache(_KEPT)
        self.state: dict[str, Array] = {}
        self._lock = threading.Lock()
        _runners.add(self)

    def compiled(self, layers: tuple[int, ...]) -> Compiled:
        def make() -> Compiled:
            graph, states = self._net.graph(layers)
            chosen = (self._net.layers[index] for index in layers)
            objectness = [layer.objectness_channels if isinstance(layer, Head) else () for layer in chosen]
            return Compiled(self._engine.compile(graph, objectness), states)

        return self._compiled.get(layers, make)

    def __call__(self, x: Array, layers: tuple[int, ...], steps: int, threshold: float | None = None) -> list[Array]:
        """With a `threshold`, heads may give zeros for the cells whose objectness does not pass it."""
        run, states = self.compiled(layers)
        if not states:
            return run({"input": x} | ({} if threshold is None else {THRESHOLD: np.full((len(x), 1), threshold)}))
        with self._lock:
            state, moments = self._state_for(states, len(x) // steps), []
            for moment in np.split(x, steps):
                results = run({"input": moment, **state})
                moments.append(results[: len(layers)])
                state = dict(zip(states, results[len(layers) :], strict=True))
            self.state = self.state | state
        return [np.concatenate(outputs) for outputs in zip(*moments, strict=True)]

    def reset(self) -> None:
        with self._lock:
            self.state = {}

    @contextmanager
    def from_zero_state(self) -> Iterator[None]:
        """Sets the state aside for a while."""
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


_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


def _after_fork() -> None:
    for runner in _runners:
        runner._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
