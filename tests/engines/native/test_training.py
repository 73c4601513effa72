"""The native backward pass of whole networks, against autograd in float64."""

import copy

import pytest
import torch

from dusknet.graph.activations import ACTIVATIONS
from dusknet.nn import Network
from dusknet.training.accelerated import Accelerated

from support import (
    CASES,
    Case,
    architecture,
    assert_close,
    noise,
    write_model,
)


def passes(network, forward, x):
    """The outputs, every gradient, and the running statistics."""
    x = x.clone().requires_grad_()
    outputs = forward(x)
    seeds = [torch.from_numpy(noise(*y.shape, seed=1) - 0.4).to(y.dtype) for y in outputs]
    sum((y * seed).sum() for y, seed in zip(outputs, seeds, strict=True)).backward()
    learned = {"input": x, **dict(network.named_parameters())}
    gradients = {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in learned.items()}
    return {**{f"output {i}": y.detach() for i, y in enumerate(outputs)}, **dict(network.named_buffers())}, gradients


def compare(network, layers, x):
    exact, x = copy.deepcopy(network).double(), torch.from_numpy(x)
    values, gradients = passes(network, Accelerated(network, layers, (), threads=2), x)
    true_values, true_gradients = passes(exact, lambda x: exact(x, layers), x.double())
    for name, value in values.items():
        assert_close(value, true_values[name], what=name)
    largest = max(gradient.abs().max() for gradient in true_gradients.values())
    for name, gradient in gradients.items():
        if true_gradients[name].abs().max() > 1e-3 * largest:
            assert_close(gradient, true_gradients[name], what=f"gradient of {name}")
        else:  # such as that of a bias before a batch norm, which is zero but for rounding
            assert (gradient - true_gradients[name]).abs().max() < 1e-6 * largest, name


CONV = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=mish"


BODIES = {
    "strides": f"{CONV} stride=2 {CONV} {CONV} stride=2 [conv] filters=9 stride=2 [conv] size=5 pad=1 stride_x=3",
    "depthwise": f"{CONV} [conv] filters=16 groups=16 size=3 pad=1 stride=2 [conv] filters=16 groups=16 size=5 pad=1",
    "groups": f"{CONV} [conv] filters=8 groups=2 size=3 dilation=2 pad=1 {CONV} antialiasing=1 [upsample]",
    "sam": f"{CONV} {CONV} [sam] from=0 activation=tanh [sam] from=-1",
    "shortcut": f"{CONV} [conv] filters=20 {CONV} stride=2 [shortcut] from=0,1 weights_type=per_channel "
    "weights_normalization=softmax activation=swish [shortcut] from=-2 weights_type=per_feature",
    "normalization": f"{CONV} [lrn] alpha=0.05 kappa=2 [lrn] size=2 alpha=0.01 beta=0.6",
    "route": f"{CONV} [route] layers=0 groups=2 group_id=1 [conv] filters=6 [route] layers=-1,0,-1 groups=2 {CONV}",
    "maxpool": f"{CONV} [maxpool] stride=2 [maxpool] size=5 stride=1 [maxpool] size=2 stride=1 [maxpool] size=3 "
    f"stride=2 [maxpool] maxpool_depth=1 out_channels=3 {CONV}",
    "classifier": f"{CONV} [avgpool] [conv] filters=16 [scale_channels] from=0 [connected] output=9 [softmax]",
    "shared": f"{CONV} {CONV} {CONV} share_index=1 [batchnorm] [reorg3d] stride=1 {CONV} binary=1",
    "activations": " ".join(
        f"[route] layers=0 [activation] activation={name} [shortcut] from=-3" if i else CONV
        for i, name in enumerate(ACTIVATIONS)
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_gradients_are_those_of_autograd(tmp_path, name):
    network = Network.load(*write_model(tmp_path, BODIES[name], width=22, height=18))
    compare(network, [len(network.layers) - 1], noise(3, 3, 18, 22))


def test_frozen_layers_keep_their_statistics(tmp_path):
    network = Network.load(*write_model(tmp_path, CONV + f" {CONV}" * 2, width=15, height=13))
    network.layers[0].requires_grad_(False)
    network.layers[1].eval()
    compare(network, [1, 2], noise(2, 3, 13, 15))


def test_batch_norm_is_accurate_far_from_zero(tmp_path):
    network = Network.load(*write_model(tmp_path, "[batchnorm] [conv] filters=4", width=40, height=30))
    compare(network, [1], noise(4, 3, 30, 40) + 30)


def is_recurrent(name):
    return bool(architecture(Case(name).cfg).build().states)


@pytest.mark.parametrize(
    "name", [name for name in CASES if "input_grad" in Case(name).arrays and not is_recurrent(name)]
)
def test_recorded_cases(name):
    case = Case(name)
    network = Network.load(case.cfg, case.weights).eval()
    compare(network, case.layers[-1:], case.input)


def test_dropout_keeps_its_mask_for_the_backward_pass(tmp_path):
    network = Network.load(*write_model(tmp_path, "[conv] filters=8 [dropout] probability=0.25", width=40, height=30))
    (y,) = Accelerated(network, [1], (), threads=2)(torch.from_numpy(noise(2, 3, 30, 40)))
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.02)
    y.sum().backward()
    assert_close(network.layers[0].bias.grad, (y * (1 - 0.75 * y)).detach().sum((0, 2, 3)))  # through the logistic


def test_a_second_forward_pass_leaves_the_first_its_maps(tmp_path):
    network = Network.load(*write_model(tmp_path, f"{CONV} {CONV}")).eval()
    forward, (x, other) = Accelerated(network, [1], (), threads=2), torch.from_numpy(noise(2, 2, 3, 7, 9))
    (y,), _ = forward(x), forward(other)
    weight = network.layers[0].weight
    assert_close(*(torch.autograd.grad(output.sum(), weight)[0] for output in (y, network(x)[0])))
