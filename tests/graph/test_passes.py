"""Passes that rewrite a graph keep its results."""

import numpy as np
import pytest

import dusknet
from dusknet.graph.ops import Conv
from dusknet.graph.passes import for_inference
from dusknet.graph.tensor import toposort

from support import assert_close, noise, reference, write_detector, write_model


@pytest.mark.parametrize(
    ("middle", "layers", "convolutions"),
    [
        ("filters=16 activation=linear", [1], 1),
        ("filters=16 activation=linear", [0, 1], 2),
        ("filters=16 activation=leaky", [1], 2),
        ("filters=2 activation=linear", [1], 2),
        ("filters=18 groups=3 activation=linear", [1], 2),
    ],
)
def test_linear_convolutions_merge_where_that_is_less_work(tmp_path, middle, layers, convolutions):
    body = f"[conv] size=3 pad=1 stride=2 batch_normalize=1 {middle} [conv] filters=24 batch_normalize=1"
    model, x = dusknet.load(*write_model(tmp_path, body)), noise(2, 3, 7, 9)
    graph, _ = model.architecture.build().graph(layers)
    assert sum(isinstance(t.op, Conv) for t in toposort(for_inference(graph, model.parameters))) == convolutions
    assert_close(model.forward(x, layers)[-1], reference(graph, {**model.parameters, "input": x})[-1])


def test_passes_leave_the_parameters_alone(tmp_path):
    model = dusknet.load(*write_detector(tmp_path))
    stored = np.fromfile(tmp_path / "net.weights", "<f4", offset=20)
    assert (np.concatenate([array.ravel() for array in model.parameters.values()]) == stored).all()


REORDERED = """
    [conv] filters=16 size=3 pad=1 activation=leaky
    [conv] filters=24 size=3 pad=1 batch_normalize=1 activation={} [maxpool] size=2 stride=2
    [conv] filters=40 size=3 stride=2 pad=1 activation=leaky [upsample] stride=2
    [route] layers={} [conv] filters=20 batch_normalize=1 activation=mish
"""


@pytest.mark.parametrize(("activation", "route"), [("leaky", "4,2"), ("relu6", "2,4"), ("mish", "4,4")])
def test_work_that_moves_to_smaller_maps_gives_the_same(tmp_path, activation, route):
    model = dusknet.load(*write_model(tmp_path, REORDERED.format(activation, route), width=48, height=36, channels=3))
    x, outputs = 9 * noise(1, 3, 36, 48), model.architecture.build().outputs
    for layers in ([6], [1, 6], [2, 4, 5, 6]):
        expected = reference([outputs[index] for index in layers], {**model.parameters, "input": x})
        for pair in zip(model.forward(x, layers), expected, strict=True):
            assert_close(*pair)
