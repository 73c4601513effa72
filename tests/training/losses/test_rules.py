"""The heads' deltas, against those recorded from the C program."""

import numpy as np
import pytest
import torch

from dusknet.nn import Network
from dusknet.training.losses import Objective
from dusknet.training.losses.rule import best_overlap, iou, on_paths

from support import CASES, Case, assert_close, noise, write_cfg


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


def test_a_class_in_a_tree_teaches_its_ancestors_against_their_siblings():
    target, rivals = on_paths((-1, -1, 0, 0, 1, 1, 3), torch.eye(7)[[6]])
    assert (target.tolist(), rivals.tolist()) == ([[1, 0, 0, 1, 0, 0, 1]], [[1, 1, 1, 1, 0, 0, 1]])


def test_the_nearest_of_hundreds_of_truths_is_found():
    random = torch.Generator().manual_seed(0)
    boxes, truth = torch.rand(2, 9, 3, 4, generator=random), torch.rand(2, 600, 6, generator=random)
    expected = iou(boxes[..., None, :], truth[:, None, None, :, :4]).max(-1)
    assert all(map(torch.equal, best_overlap(boxes, truth), expected))


@pytest.mark.parametrize(("side", "learner"), [(0.2, 1), (0.5, 0)])
def test_forced_gives_small_objects_to_a_cells_second_box(tmp_path, side, learner):
    body = "[connected] output=11 activation=linear [detection] classes=1 coords=4 side=1 num=2 forced=1"
    network, x = Network.load(write_cfg(tmp_path, body)), torch.from_numpy(noise(1, 3, 7, 9))
    objective = Objective(network.architecture)
    _, (delta,), _ = objective(x, network(x, objective.layers), torch.tensor([[[0.5, 0.5, side, side, 0, 0]]]), 0)
    assert delta[0, 0, :, :4].any(1).nonzero().tolist() == [[learner]]
