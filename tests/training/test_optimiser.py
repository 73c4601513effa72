"""Updates, against those recorded from the C program and against their formulas."""

import numpy as np
import pytest
import torch

from dusknet.nn import Network
from dusknet.training.optimiser import Optimiser

from support import CASES, Case, assert_close, noise, write_cfg


@pytest.mark.parametrize("name", [name for name, settings in CASES.items() if settings["after_weights"]])
def test_two_updates(name, tmp_path, device, without_tf32):
    case = Case(name)
    network = Network.load(case.cfg, case.weights).to(device, memory_format=torch.channels_last)
    described, optimiser = network.architecture, Optimiser(network)
    subdivisions, x = described.setting(None, "subdivisions"), torch.tensor(case.input, device=device)
    for iteration in (1, 2):
        optimiser.prepare(iteration)
        for _ in range(subdivisions):
            (y,) = network(x, [-1])
            y.backward(torch.tensor(case.arrays["top_grad"], device=device).view_as(y) / (len(x) * subdivisions))
        optimiser.step(iteration, described.setting(None, "learning_rate"))
    network.save(tmp_path / "after.weights")
    before, got, expected = (
        np.fromfile(path, "<f4", offset=20)
        for path in (case.weights, tmp_path / "after.weights", case.folder / "after.weights")
    )
    assert_close(got - before, expected - before, 1e-3)


def changed_by_training(tmp_path, body, iterations, net=""):
    """The names of the arrays that the iterations change, and the optimiser."""
    network = Network.load(write_cfg(tmp_path, body, net=f"batch=2 {net}"))
    before, optimiser = network.arrays(), Optimiser(network)
    for iteration in iterations:
        optimiser.prepare(iteration)
        (network(torch.from_numpy(noise(2, 3, 7, 9)))[0] * torch.from_numpy(noise(2, 2, 7, 9))).sum().backward()
        optimiser.step(iteration, 0.1)
    return {name[7:] for name, array in network.arrays().items() if (array != before[name]).any()}


@pytest.mark.parametrize(
    ("key", "iteration", "first_layer_changes"),
    [
        ("", 1, "bias scale mean variance weight"),
        ("stopbackward=1", 9, ""),
        ("stopbackward=5", 4, "mean variance"),
        ("stopbackward=5", 5, "bias scale mean variance weight"),
        ("train_only_bn=1", 1, "bias scale mean variance"),
        ("onlyforward=1", 1, "mean variance weight"),
    ],
)
def test_freezing(tmp_path, key, iteration, first_layer_changes):
    changed = changed_by_training(
        tmp_path, f"[conv] filters=4 batch_normalize=1 [empty] {key} [conv] filters=2", [iteration]
    )
    assert changed == {"2.bias", "2.weight", *(f"0.{name}" for name in first_layer_changes.split())}


def test_adam_follows_its_formula(tmp_path):
    network = Network.load(write_cfg(tmp_path, "[conv]", net="batch=4 adam=1 B1=0.8 B2=0.9 eps=0.5 decay=0.1"))
    optimiser, weight = Optimiser(network), network.layers[0].weight
    expected, mean, square = weight.detach().double().clone(), 0, 0
    for iteration, gradient in enumerate([0.3, -0.1, 0.2], 1):
        optimiser.prepare(iteration)
        weight.grad = torch.full_like(weight, gradient)
        optimiser.step(iteration, 0.01)
        total = 4 * (gradient + 0.1 * expected)
        mean, square = 0.8 * mean + 0.2 * total, 0.9 * square + 0.1 * total**2
        expected -= 0.01 * mean / (1 - 0.8**iteration) / ((square / (1 - 0.9**iteration)).sqrt() + 0.5)
    assert_close(weight.detach(), expected)


def test_averaged_weights_take_over_a_thousand_iterations_before_the_end(tmp_path):
    network = Network.load(write_cfg(tmp_path, "[conv]", net="max_batches=2006 ema_alpha=0.5"))
    optimiser, bias = Optimiser(network), network.layers[0].bias
    for iteration in range(1000, 1007):
        torch.nn.init.constant_(bias, iteration - 1003)
        optimiser.step(iteration, 0)
    assert bias.item() == 0.5 * 3 + 0.25 * 2 + 0.125 * 1


def test_clip_bounds_the_filters_and_grad_centr_keeps_their_means(tmp_path):
    body = "[conv] filters=32 clip=0.01 [conv] filters=2 batch_normalize=1 grad_centr=1"
    network = Network.load(write_cfg(tmp_path, body, net="decay=0"))
    optimiser, (clipped, centralised) = Optimiser(network), (layer.weight for layer in network.layers)
    before, gradient = centralised.detach().clone(), torch.from_numpy(noise(*centralised.shape)) + 1
    optimiser.prepare(1)
    centralised.grad = gradient.clone()
    optimiser.step(1, 0.1)
    assert clipped.abs().max().item() == pytest.approx(0.01)
    assert_close(before - centralised.detach(), 0.1 * (gradient - gradient.mean(1, keepdim=True)))
