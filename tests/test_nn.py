"""dusknet.nn.Network as a PyTorch user meets it, and the gradients that the C program could not supply."""

import copy
import pickle

import numpy as np
import pytest
import torch

import dusknet
from dusknet.nn import Network

from support import CASES, Case, assert_close, noise, write_cfg, write_detector, write_model

CORE = """
    [conv] filters=8 size=3 pad=1 batch_normalize=1 activation=mish [lrn] size=3 alpha=0.01 kappa=2
    [conv] filters=8 activation=logistic [sam] from=-2 activation=swish [maxpool] size=3 stride=1
    [shortcut] from=0,1 weights_type=per_channel weights_normalization=relu activation=leaky
    [route] layers=-1,0 groups=2 group_id=1 [maxpool] stride=2 [upsample] [conv] filters=4 activation=linear
"""
WITHHELD = [name for name, settings in CASES.items() if "withheld" in settings]
UNRECORDED = [
    CORE,
    "[conv] filters=6 [sam] from=0 activation=mish",
    "[conv] filters=2 [lrn] size=9 alpha=0.3 beta=0.6",
    "[conv] filters=7 [maxpool] maxpool_depth=1 out_channels=3 antialiasing=1 stride=2",
    "[conv] filters=3 [maxpool] size=3 stride=1 maxpool_zero_nonmax=1",
    "[conv] filters=4 [maxpool] stride=2 [shortcut] from=0 alpha=0.5 beta=3 weights_type=per_feature",
    "[deconv] filters=3 size=4 stride=2 padding=1 batch_normalize=1 [l2norm] [logistic]",
    "[conv] filters=14 activation=relu6 [yolo] classes=2 num=2 scale_x_y=1.2",
    "[conv] filters=14 activation=hard_mish [region] classes=2 num=2 softmax=1",
]


def assert_true_gradients(network, x, device):
    """Along a random direction for each array, autograd must match a central difference in float64."""
    network, random = network.to(device, torch.float64), torch.Generator().manual_seed(0)
    x = torch.tensor(x, dtype=torch.float64, device=device, requires_grad=True)

    def drawn_like(array):
        return torch.randn(array.shape, generator=random, dtype=torch.float64).to(device)

    top = drawn_like(network(x, [-1])[0])

    def loss():
        return (network(x, [-1])[0] * top).sum()

    arrays = {"input": x, **dict(network.named_parameters())}
    gradients = torch.autograd.grad(loss(), list(arrays.values()), materialize_grads=True)
    assert gradients[0].abs().max() > 0
    with torch.no_grad():
        for (name, array), gradient in zip(arrays.items(), gradients, strict=True):
            step, start = 1e-7 * drawn_like(array), array.clone()
            ends = [(array.copy_(start + sign * step), loss().item())[1] for sign in (1, -1, 0)]
            assert (gradient * step).sum().item() == pytest.approx((ends[0] - ends[1]) / 2, rel=1e-5, abs=1e-12), name


@pytest.mark.parametrize("name", sorted({*WITHHELD, *(n for n in CASES if n.startswith(("norm", "recur", "short")))}))
def test_finite_differences_on_recorded_networks(name, device):
    case = Case(name)
    assert_true_gradients(Network.load(case.cfg, case.weights), case.input, device)


@pytest.mark.parametrize("body", UNRECORDED)
def test_finite_differences(body, tmp_path, device):
    assert_true_gradients(Network.load(*write_model(tmp_path, body)), noise(2, 3, 7, 9), device)


@pytest.mark.parametrize(
    "pool", ["size=2 stride=2", "size=3 stride=3 padding=1", "maxpool_depth=1", "maxpool_depth=1 out_channels=2"]
)
def test_the_first_of_equal_maxima_takes_the_whole_gradient(tmp_path, pool, device):
    side = 1 if "depth" in pool else 2
    x = torch.ones(1, 1 if side == 2 else 4, side, side, device=device, requires_grad=True)
    (y,) = Network.load(write_cfg(tmp_path, f"[maxpool] {pool}", side, side, x.shape[1])).to(device)(x)
    y.sum().backward()
    assert x.grad.flatten().tolist() == [1] * y.numel() + [0] * (4 - y.numel())


def test_xnor_passes_gradients_straight_through(tmp_path):
    network = Network.load(write_cfg(tmp_path, "[conv] xnor=1 activation=linear", 1, 1, 3))
    network.assign({"layers.0.weight": np.float32([1, -2, 3]).reshape(1, 3, 1, 1)})
    x = torch.tensor([0.5, -0.2, 4.0]).reshape(1, 3, 1, 1).requires_grad_()
    (y,) = network(x)
    y.backward()
    assert y.item() == 6
    assert x.grad.flatten().tolist() == [2, -2, 0]
    assert network.layers[0].weight.grad.flatten().tolist() == [1, -1, 1]


def test_deconvolution_is_the_transposed_convolution(tmp_path):
    for size, stride, padding in [(4, 2, 1), (3, 3, 0), (1, 2, 2), (2, 1, 1)]:
        body = f"[deconv] filters=5 size={size} stride={stride} padding={padding} activation=linear"
        model, x = dusknet.load(*write_model(tmp_path, body)), noise(2, 3, 7, 9)
        bias, weight = map(torch.from_numpy, model.parameters.values())
        assert_close(model.forward(x)[0], torch.conv_transpose2d(torch.from_numpy(x), weight, bias, stride, padding))


@pytest.mark.parametrize("name", ["Adam", "SGD", "LBFGS"])
def test_any_optimiser_trains_it_and_the_native_engine_reads_the_result(tmp_path, name, device, without_tf32):
    torch.manual_seed(0)
    cfg, x = write_cfg(tmp_path, CORE), torch.tensor(noise(4, 3, 7, 9), device=device)
    network, losses = Network.load(cfg).to(device), []
    before, optimiser = network.arrays(), getattr(torch.optim, name)(network.parameters(), lr=0.05)

    def closure():
        optimiser.zero_grad()
        losses.append((network(x)[0] - 1).square().mean())
        losses[-1].backward()
        return losses[-1]

    while len(losses) < 40:
        optimiser.step(closure)
    assert losses[-1] < losses[0] / 4
    assert all((array != before[key]).any() for key, array in network.arrays().items())
    network.save(tmp_path / "trained.weights")
    for size in [(9, 7), (16, 11)]:
        x = noise(3, 3, *size[::-1])
        native = dusknet.load(cfg, tmp_path / "trained.weights", size=size).forward(x)[0]
        assert_close(network.eval()(torch.tensor(x, device=device))[0].detach().cpu(), native)


def test_names_and_running_statistics(tmp_path):
    network = Network.load(write_cfg(tmp_path, "[batchnorm] [batchnorm] [rnn] hidden=2"))
    assert network.training
    assert list(network.state_dict())[:4] == [f"layers.0.{name}" for name in ("bias", "scale", "mean", "variance")]
    assert "layers.2.self.weight" in dict(network.named_parameters())
    network.layers[1].eval()
    x = torch.from_numpy(noise(4, 3, 7, 9))
    network(x)
    assert_close(network.layers[0].mean, 0.01 * x.mean((0, 2, 3)))
    assert (network.layers[1].variance == 1).all()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda network: pickle.loads(pickle.dumps(network))])
def test_copies_are_independent(tmp_path, clone):
    network, x = Network.load(*write_model(tmp_path, CORE)).eval(), torch.from_numpy(noise(2, 3, 7, 9))
    expected = network(x)[0]
    twin = clone(network)
    assert (twin(x)[0] == expected).all()
    torch.nn.init.zeros_(twin.layers[9].weight)
    assert (twin(x)[0] != expected).any()
    assert (network(x)[0] == expected).all()


def test_autocast_and_inference_mode(tmp_path):
    network, x = Network.load(*write_detector(tmp_path)), torch.from_numpy(noise(2, 3, 48, 64))
    with torch.inference_mode():
        expected = network(x)[0]
    with torch.autocast("cpu", torch.bfloat16):
        (y,) = network(x)
    y.sum().backward()
    assert_close(y.detach().float(), expected, 0.05)
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("body", [CORE, CORE + "[conv] filters=7 [yolo] classes=2", "[crnn] pad=1 hidden=2 [history]"])
def test_compiles_without_graph_breaks(tmp_path, body):
    torch.compiler.reset()
    network = Network.load(*write_model(tmp_path, body))
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    for shape, training in [((2, 3, 7, 9), True), ((3, 3, 12, 10), True), ((4, 3, 6, 14), False)]:
        x = torch.from_numpy(noise(*shape)).requires_grad_()
        network.train(training)
        got, expected = compiled(x)[0], network(x)[0]
        assert_close(got.detach(), expected.detach())
        assert_close(*(torch.autograd.grad(y.square().sum(), x)[0] for y in (got, expected)))


def test_state_carries_over_only_when_asked(tmp_path):
    case = Case("recurrent/lstm")
    network, x, state = Network.load(case.cfg, case.weights).eval(), torch.from_numpy(case.input), {}
    stepwise = torch.cat([network(moment, steps=1, state=state)[0] for moment in x.chunk(4)])
    assert_close(stepwise.detach(), case.arrays["out_3"])
    assert_close(network(x)[0].detach(), case.arrays["out_3"])


@pytest.mark.parametrize("options", ["", "dropblock=1 dropblock_size_abs=3"])
def test_dropout_keeps_the_mean(tmp_path, options):
    torch.manual_seed(0)
    network, x = Network.load(write_cfg(tmp_path, f"[dropout] probability=0.2 {options}")), torch.ones(4, 3, 50, 50)
    (y,) = network(x)
    assert y.mean().item() == pytest.approx(1, abs=0.02)
    assert (y == 0).float().mean().item() == pytest.approx(0.19, abs=0.03)
    assert (network.eval()(x)[0] == 1).all()


def test_a_backbone_fills_the_first_layers(tmp_path):
    _, weights = write_model(tmp_path, "[conv] filters=8 size=3 batch_normalize=1")
    backbone = weights.read_bytes()
    network = Network.load(write_cfg(tmp_path, CORE), weights)
    network.save(tmp_path / "whole.weights")
    assert (tmp_path / "whole.weights").read_bytes().startswith(backbone)
    weights.write_bytes(backbone[:-4])
    with pytest.raises(dusknet.DusknetError, match="too short"):
        Network.load(tmp_path / "net.cfg", weights)


@pytest.mark.parametrize(
    "name", ["convolutional/flipped", "convolutional/share_index_bn", "recurrent/gru", "layers/local_padded"]
)
def test_load_then_save_gives_the_same_bytes(name, tmp_path):
    case = Case(name)
    Network.load(case.cfg, case.weights).save(tmp_path / "saved.weights")
    assert (tmp_path / "saved.weights").read_bytes() == case.weights.read_bytes()


def test_a_failed_save_keeps_the_earlier_file(tmp_path):
    cfg, weights = write_model(tmp_path, CORE)
    network, before = Network.load(cfg, weights), weights.read_bytes()
    torch.nn.init.constant_(network.layers[9].weight, torch.nan)
    with pytest.raises(dusknet.DusknetError, match=r"layers\.9\.weight holds NaN"):
        network.save(weights)
    assert weights.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [cfg, weights]


def test_weights_for_each_cell_fix_the_size(tmp_path):
    network = Network.load(write_cfg(tmp_path, "[connected] output=2"))
    with pytest.raises(dusknet.DusknetError, match="size must be 9x7"):
        network(torch.zeros(1, 3, 8, 8))
