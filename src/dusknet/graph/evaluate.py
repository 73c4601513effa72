"""Runs a graph by its ops' NumPy references."""

from collections.abc import Mapping

import numpy as np

from dusknet.graph import ops
from dusknet.graph.ops import Array
from dusknet.graph.passes import Graph
from dusknet.graph.tensor import Tensor, toposort


class Evaluator:
    """A graph as a function, which takes the arrays for inputs and parameters by name. Activations must be expanded."""

    def __init__(self, graph: Graph) -> None:
        self._outputs = list(graph)
        self._order = toposort(graph)
        self._last_reader = {source: tensor for tensor in self._order for source in tensor.inputs}
        self._last_reader.update((output, output) for output in graph)

    def __call__(self, named: Mapping[str, Array]) -> list[Array]:
        values: dict[Tensor, Array] = {}
        # Overflow is part of some references (sigmoid); callers check the results that matter.
        with np.errstate(all="ignore"):
            for tensor in self._order:
                if isinstance(tensor.op, ops.Input | ops.Parameter):
                    values[tensor] = named[tensor.op.name]
                    continue
                values[tensor] = tensor.op.reference(*(values[source] for source in tensor.inputs))
                for source in tensor.inputs:
                    if self._last_reader[source] is tensor:
                        values.pop(source, None)
        return [values[output] for output in self._outputs]


def value_of(tensor: Tensor) -> Array:
    """The value of a tensor that depends on constants alone."""
    return tensor.op.value if isinstance(tensor.op, ops.Constant) else Evaluator([tensor])({})[0]


def weight_factors(weight: Tensor) -> tuple[Array, Array]:
    """Splits constant weights into the unscaled ones and each filter's batch-norm gain, sparing their product."""
    if weight.op == ops.Elementwise("multiply") and weight.inputs[1].shape == (weight.shape[0], 1, 1, 1):
        return value_of(weight.inputs[0]), value_of(weight.inputs[1])
    return value_of(weight), np.ones((1, 1, 1, 1), np.float32)
