"""Decoding a head's output into boxes and scores: all its rows in a graph, or only those that pass a threshold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from dusknet.errors import NotFiniteError
from dusknet.graph.evaluate import Evaluator
from dusknet.graph.ops import BATCH, Array, Input, Shape
from dusknet.graph.tensor import Tensor, constant
from dusknet.layers.head import Decoded, Head


class Rows(NamedTuple):
    """Decoded rows, in Darknet's order: by grid row, column and anchor."""

    boxes: Array
    objectness: Array
    scores: Array


def decode_densely(head: Head, output: Tensor, network: Shape) -> Decoded:
    """The graph that decodes every row, as (batch, rows, values)."""
    rows, priors = head.rows(output), head.priors(output.shape, network)
    _, cells, anchors, length = rows.shape
    return head.decode(rows.reshape(BATCH, cells * anchors, length), constant(priors.reshape(1, -1, 6)))


class Decoder:
    """Decodes only the rows of one head whose objectness passes a threshold. Boxes are gated here for every engine."""

    def __init__(self, head: Head, output: Shape, network: Shape) -> None:
        self._head, self._priors = head, head.priors(output, network)
        self.rows = head.rows(Tensor(Input("output"), shape=output))
        """The head's output, rearranged as `select` takes it."""
        chosen = Tensor(Input("rows"), shape=(BATCH, self.rows.shape[-1]))
        self._rearrange = Evaluator([self.rows])
        self._decode = Evaluator(head.decode(chosen, Tensor(Input("priors"), shape=(BATCH, 6))))

    def __call__(self, output: Array, threshold: float) -> Rows:
        """The rows of one sample's output that could score above the threshold."""
        return self.select(self._rearrange({"output": output[None]})[0], threshold)[1]

    def select(self, rows: Any, threshold: float, download: Callable[..., list[Array]] = list) -> tuple[Array, Rows]:
        """The rows of a batch that could score above the threshold, and each row's sample.

        `rows` may be on a GPU, from which only those that pass are downloaded.
        """
        (passes,) = download([rows[..., self._head.objectness_field] > (threshold if self._head.gated else -np.inf)])
        chosen = np.nonzero(passes)
        decoded = Rows(*self._decode({"rows": download([rows[chosen]])[0], "priors": self._priors[chosen[1:]]}))
        if not (np.abs(decoded.boxes) < 1e30).all():  # with room to count in pixels
            raise NotFiniteError("box")
        return chosen[0], decoded
