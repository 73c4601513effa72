"""Deep networks drawn from every kind of layer: all engines must give what the NumPy reference gives."""

import random

import numpy as np
import onnxruntime
import pytest
import torch

import dusknet
from dusknet.export.onnx_file import export
from dusknet.graph.activations import ACTIVATIONS
from dusknet.layers.base import LAYERS
from dusknet.layers.parameters import seeded
from dusknet.nn import Network

from support import architecture, assert_close, noise, reference, write_cfg, write_model

SEEDS = range(16)
SMOOTH = [name for name in ACTIVATIONS if name != "stair"]  # a jump would turn rounding into a real difference


def sections(rng, depth):
    """A random way to write each kind of section."""
    pick, flag = rng.choice, lambda: rng.randint(0, 1)

    def earlier(count=1):
        return ",".join(str(pick([-rng.randint(1, min(depth, 5)), rng.randrange(depth)])) for _ in range(count))

    act, norm = f"activation={pick(SMOOTH)}", f"batch_normalize={flag()}"
    width = pick([1, 3, 4, 8, 12, 16, 20, 36])
    window = f"size={pick([1, 2, 3, 3, 5])} stride={pick([1, 1, 1, 2])}"
    head = "classes=3 num=2 anchors=2,3,4,5"
    return {
        "convolutional": f"[conv] filters={width} {window} pad={flag()} groups={pick([1, 1, 2, width])} {norm} {act} "
        + pick(["", "", "dilation=2", "antialiasing=1", "binary=1", "coordconv=1", f"share_index={earlier()}"]),
        "deconvolutional": f"[deconv] filters={width} {window} padding={rng.randint(0, 2)} {norm} {act}",
        "connected": f"[connected] output={width} {norm} {act} [route] layers={earlier()}",
        "local": f"[local] filters=3 size=3 pad={flag()} {act}",
        "maxpool": f"[maxpool] {window} "
        + pick(["", "stride_y=2", "antialiasing=2", "padding=1", f"maxpool_depth=1 out_channels={pick([1, 3])}"]),
        "local_avgpool": f"[local_avgpool] {window}",
        "avgpool": f"[avgpool] [route] layers={earlier()}",
        "route": f"[route] layers={earlier(rng.randint(1, 4))} {pick(['', 'groups=2 group_id=1'])}",
        "shortcut": f"[shortcut] from={earlier(rng.randint(1, 3))} {act} {pick(['', 'alpha=0.5 beta=2'])} "
        f"weights_type={pick(['none', 'per_feature', 'per_channel'])} "
        f"weights_normalization={pick(['none', 'relu', 'softmax'])}",
        "sam": f"[sam] from={earlier()} {act}",
        "scale_channels": pick(
            [f"[avgpool] [scale_channels] from=-2 {act}", "[conv] [scale_channels] from=-2 scale_wh=1"]
        ),
        "normalization": f"[lrn] size={rng.randint(1, 8)} alpha=0.05 beta={pick([0.75, 0.6])} kappa=2",
        "batchnorm": "[batchnorm]",
        "l2norm": "[conv] filters=5 activation=linear [l2norm]",
        "upsample": f"[upsample] stride={pick([2, 3, -2])} scale=0.7",
        "crop": "[crop] crop_width=6 crop_height=4",
        "reorg": f"[reorg] stride=2 reverse={flag()}",
        "reorg3d": f"[reorg3d] stride=2 reverse={flag()}",
        "activation": f"[activation] {act}",
        "logistic": "[logistic]",
        "empty": "[empty]",
        "implicit": f"[conv] filters={width} [implicit] filters={width} mean=1 [scale_channels] from=-2",
        "dropout": "[dropout]",
        "softmax": f"[softmax] groups={pick([1, 2, 3])} temperature=0.5 spatial={flag()}",
        "cost": "[cost]",
        "contrastive": "[contrastive]",
        "rnn": f"[rnn] hidden=9 output=5 shortcut={flag()} {norm} {act} [route] layers=-2",
        "gru": f"[gru] output=7 {norm} [route] layers=-2",
        "lstm": f"[lstm] output=17 {norm} [route] layers=-2",
        "crnn": f"[crnn] hidden=8 output={width} pad=1 {norm} {act}",
        "conv_lstm": f"[conv_lstm] output={width} pad=1 peephole={flag()} {norm}",
        "history": "[history] history_size=3",
        "yolo": f"[conv] filters=16 activation=linear [yolo] {head} scale_x_y=1.1 new_coords={flag()}",
        "Gaussian_yolo": f"[conv] filters=24 activation=linear [Gaussian_yolo] {head}",
        "region": f"[conv] filters=16 activation=linear [region] {head} softmax={flag()}",
        "detection": "[connected] output=52 [detection] classes=3 coords=4 num=2 side=2 softmax=1 [route] layers=-3",
    }


def random_network(seed, folder):
    """Adds sections in a shuffled order, and keeps those that fit and keep the values moderate."""
    rng = random.Random(seed)
    net = {"width": rng.randint(8, 20), "height": rng.randint(8, 20), "net": "time_steps=2"}
    x = noise(4, 3, net["height"], net["width"], seed=seed)
    body = "[conv] filters=8 size=3 pad=1 activation=leaky xnor=1" if seed % 4 == 0 else "[conv] filters=8"
    kinds = rng.sample(list(sections(rng, 1)), 18) + ["convolutional", "route", "shortcut", "sam", "maxpool"] * 2
    for kind in rng.sample(kinds, len(kinds)):
        for _ in range(4):
            longer = f"{body} {sections(rng, body.count('['))[kind]}"
            try:
                described = architecture(write_cfg(folder, longer, **net))
                built = described.build(steps=2)
            except dusknet.DusknetError:
                continue
            if built.outputs[-1].size > 12_000:
                continue
            (y,) = reference(built.outputs[-1:], {**seeded(described.specs_at(None), seed), "input": x})
            if 0.05 < np.abs(y).max() < 20:
                body = longer
                break
    return (*write_model(folder, body, seed, **net), x)


def test_every_kind_of_layer_can_be_drawn():
    assert set(sections(random.Random(0), 1)) == {layer.kind for layer in LAYERS.values()}


@pytest.mark.parametrize("seed", SEEDS)
def test_engines_agree(seed, tmp_path):
    cfg, weights, x = random_network(seed, tmp_path)
    model = dusknet.load(cfg, weights)
    assert len(model.architecture.layers) > 20
    real = [i for i, layer in enumerate(model.architecture.layers) if layer.has_output]
    layers = sorted({*random.Random(seed).sample(real, 8), real[-1]})
    net = model.architecture.build(steps=2)
    expected = reference([net.outputs[i] for i in layers], {**model.parameters, "input": x})
    export(model, tmp_path / "net.onnx", layers=layers)
    with torch.no_grad():
        results = {
            "native": model.forward(x, layers),
            "torch": dusknet.load(cfg, weights, engine="torch").forward(x, layers),
            "Network": Network.load(cfg, weights).eval()(torch.from_numpy(x), layers),
            "onnx": onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": x}),
        }
        if torch.cuda.is_available():
            gpu = dusknet.load(cfg, weights, device="cuda")
            for run in range(3):  # the last ones are replays
                gpu.reset()
                results[f"GPU, run {run}"] = gpu.forward(x, layers)
    for engine, outputs in results.items():
        for index, got, wanted in zip(layers, outputs, expected, strict=True):
            assert_close(got, wanted, what=f"{engine}, layer {index}")
