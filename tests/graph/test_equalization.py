"""precision="fast" with channels of very different loudness."""

import pytest

import dusknet
from dusknet.graph.equalization import equalize_channels
from dusknet.graph.passes import for_inference

from support import needs_shared, noise, real_model, write_model

FIRST = "[conv] filters=64 size=3 pad=1 activation=leaky"
BETWEEN = {  # the layers between a loud channel and its reader; and the channels that it has become by then
    "neighbours": ("", [5]),
    "max pool": ("[maxpool] size=2 stride=2", [5]),
    "upsampled route": ("[route] layers=0,0 [upsample]", [5, 69]),
    "shortcut": ("[activation] activation=relu [shortcut] from=0", [5]),
    "depthwise": ("[conv] filters=64 groups=64 size=3 pad=1 activation=mish", [5]),
    "reorg": ("[reorg3d] stride=2", [5, 69, 133, 197]),
}


def error_of_fast(files, change):
    """The worst error in any output channel, relative to that channel."""
    exact = dusknet.load(*files)
    parameters = {name: array.copy() for name, array in exact.parameters.items()}
    change(parameters, parameters[f"layers.{len(exact.architecture.layers) - 1}.weight"])
    settings = (exact.settings._replace(precision=precision) for precision in ("exact", "fast"))
    models = (dusknet.Model(exact.architecture, parameters, exact.names, each) for each in settings)
    expected, got = (model.forward(noise(1, 3, 24, 24))[0][0] for model in models)
    return (abs(got - expected).max((1, 2)) / abs(expected).max((1, 2))).max()


@pytest.mark.parametrize("name", BETWEEN)
@pytest.mark.parametrize("gain", [1e4, 1e-4], ids=["loud with faint weights", "faint with loud weights"])
def test_an_uneven_channel(tmp_path, name, gain):
    between, channels = BETWEEN[name]
    files = write_model(tmp_path, f"{FIRST} {between} [conv] filters=64 activation=linear", width=24, height=24)

    def change(parameters, last):
        parameters["layers.0.weight"][5] *= gain
        parameters["layers.0.bias"][5] *= gain
        if name == "depthwise":
            parameters["layers.1.bias"][5] *= gain
        last[:, channels] /= gain

    assert error_of_fast(files, change) < 1e-3


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("loud", [[5], range(0, 64, 2)], ids=["one channel", "half of the channels"])
def test_loud_channels_that_only_one_filter_reads(tmp_path, size, loud):
    body = f"{FIRST} batch_normalize=1 [conv] filters=64 size={size} pad=1 activation=linear"

    def change(parameters, last):
        for name in ("scale", "bias"):
            parameters[f"layers.0.{name}"][loud] *= 1e5
        last[1:, loud] = 0

    assert error_of_fast(write_model(tmp_path, body, width=24, height=24), change) < (1e-3 if size == 1 else 1e-2)


@needs_shared
@pytest.mark.parametrize("name", ["yolov4-tiny", "yolo-fastest-1.1", "yoloface-500k-v2"])
def test_ordinary_networks_are_left_alone(name):
    model = real_model(name)
    graph = for_inference(model.runner.graph(model.architecture.choose(None))[0], model.parameters)
    assert equalize_channels(graph) is graph
