"""A head's formula for boxes, applied to all its rows in a graph or to the promising ones on the CPU."""

from typing import NamedTuple

import numpy as np

from dusknet.errors import NotFiniteError
from dusknet.graph.evaluate import Evaluator
from dusknet.graph.ops import BATCH, Array, Input, Shape
from dusknet.graph.tensor import Tensor, constant
from dusknet.layers.head import Decoded, Head


class Rows(NamedTuple):
    """In Darknet's order: by grid row, column and anchor."""

    boxes: Array
    objectness: Array
    scores: Array


def decode_densely(head: Head, output: Tensor, network: Shape) -> Decoded:
    """Every row, as (batch, rows, values)."""
    rows, priors = head.rows(output), head.priors(output.shape, network)
    _, cells, anchors, length = rows.shape
    return head.decode(rows.reshape(BATCH, cells * anchors, length), constant(priors.reshape(1, -1, 6)))


class Decoder:
    def __init__(self, head: Head, output: Shape, network: Shape) -> None:
        self._head, self._priors = head, head.priors(output, network)
        rows = head.rows(Tensor(Input("output"), shape=output))
        chosen = Tensor(Input("rows"), shape=(BATCH, rows.shape[-1]))
        self._rows = Evaluator([rows])
        self._decode = Evaluator(head.decode(chosen, Tensor(Input("priors"), shape=(BATCH, 6))))

    def __call__(self, output: Array, threshold: float) -> Rows:
        """The rows of one sample that could score above the threshold."""
        rows = self._rows({"output": output[None]})[0][0]
        chosen = np.nonzero(rows[..., self._head.objectness_field] > (threshold if self._head.gated else -np.inf))
        decoded = Rows(*self._decode({"rows": rows[chosen], "priors": self._priors[chosen]}))
        check_boxes(decoded.boxes)
        return decoded


def check_boxes(boxes: Array) -> None:
    if not (np.abs(boxes) < 1e30).all():  # with room to count in pixels
        raise NotFiniteError("box")
