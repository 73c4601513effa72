"""Head deltas, updates and learning rates, against those recorded from the C program."""

import json

import numpy as np
import pytest
import torch

from dusknet import DusknetError
from dusknet.nn import Network
from dusknet.training.losses import Objective
from dusknet.training.losses.rule import on_paths
from dusknet.training.optimiser import Optimiser
from dusknet.training.schedule import Schedule

from support import CASES, REFERENCE, Case, architecture, assert_close, noise, write_cfg

SCHEDULES = json.loads((REFERENCE / "schedules.json").read_text())


def as_boxes(cells):
    """[detection]'s truth was recorded by cell: present, one-hot class, place within the cell, size."""
    side = round(cells.shape[1] ** 0.5)
    row, column = np.divmod(np.arange(side * side), side)
    centre = (cells[..., -4:-2] + np.column_stack([column, row])) / side
    class_id = cells[..., 1:-4].argmax(-1)[..., None]
    return (np.concatenate([centre, cells[..., -2:], class_id, 0 * class_id], -1) * cells[..., :1]).astype(np.float32)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("losses/")])
def test_head_delta(name, device, without_tf32):
    case = Case(name)
    network, x = Network.load(case.cfg, case.weights).to(device), torch.tensor(case.input, device=device)
    objective, truth = Objective(network.architecture), case.arrays["truth"]
    outputs = network(x, objective.layers)
    truth = torch.tensor(as_boxes(truth) if "detection" in name else truth, device=device)
    tensors, deltas, loss = objective(x, outputs, truth, network.seen)
    head_input = outputs[objective.layers.index(len(network.layers) - 2)]
    (delta,) = torch.autograd.grad(tensors[-1], head_input, deltas[-1])
    assert_close(delta.cpu().reshape(case.arrays["head_delta"].shape), case.arrays["head_delta"])
    assert loss > 0


@pytest.mark.parametrize(
    "name", ["yolo_v4_csp_settings", "gaussian_giou", "region_v2_settings", "detection", "contrastive"]
)
def test_a_batch_without_objects_only_teaches_background(name):
    case = Case(f"losses/{name}")
    network, x = Network.load(case.cfg, case.weights), torch.from_numpy(case.input)
    objective = Objective(network.architecture)
    _, deltas, loss = objective(x, network(x, objective.layers), torch.zeros(2, 1, 6), 20_000)
    assert 0 < loss < float("inf")
    assert (deltas[0].abs().amax((0, 1, 2)) > 0).sum() == 1


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("losses/")])
def test_replayable_rules_need_no_value_on_the_host(name):
    """Tensors on the meta device have no values, so any wait for a GPU's would raise."""
    case = Case(name)
    network, x = Network.load(case.cfg, case.weights).to("meta"), torch.from_numpy(case.input).to("meta")
    objective = Objective(network.architecture)
    replayable = all(rule.replayable for rule in objective.rules)
    assert replayable or name not in ("losses/yolo_v4_csp_settings", "losses/gaussian_giou")
    if replayable:
        truth = torch.from_numpy(case.arrays["truth"]).to("meta")
        sources, deltas, _ = objective(x, network(x, objective.layers), truth, 0)
        assert [delta.shape for delta in deltas] == [source.shape for source in sources]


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


@pytest.mark.parametrize("name", SCHEDULES)
def test_learning_rates(name, tmp_path):
    (tmp_path / "net.cfg").write_text(SCHEDULES[name]["cfg"])
    if name == "unknown_name":
        with pytest.warns(UserWarning, match="did you mean sigmoid"):
            schedule = Schedule(architecture(tmp_path / "net.cfg"))
    else:
        schedule = Schedule(architecture(tmp_path / "net.cfg"))
    assert_close([schedule(iteration) for iteration in SCHEDULES[name]["iteration"]], SCHEDULES[name]["rate"], 1e-5)


def test_steps_need_scales(tmp_path):
    with pytest.raises(DusknetError, match=r"net\.cfg:6: .*one of scales for each"):
        Schedule(architecture(write_cfg(tmp_path, "[conv]", net="max_batches=9 policy=steps steps=1,2 scales=.1")))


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


def test_a_class_in_a_tree_teaches_its_ancestors_against_their_siblings():
    target, rivals = on_paths((-1, -1, 0, 0, 1, 1, 3), torch.eye(7)[[6]])
    assert (target.tolist(), rivals.tolist()) == ([[1, 0, 0, 1, 0, 0, 1]], [[1, 1, 1, 1, 0, 0, 1]])
