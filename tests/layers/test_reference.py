"""Every case recorded from the C program, on every engine."""

import numpy as np
import onnxruntime
import pytest
import torch

import dusknet
from dusknet.engines.native.nms import suppress
from dusknet.export.onnx_file import export
from dusknet.formats.weights import read_weights
from dusknet.layers.decoder import Decoder
from dusknet.layers.detection import Detection
from dusknet.layers.parameters import unpack
from dusknet.nn import Network
from dusknet.vision.fit import Fit

from support import CASES, Case, architecture, assert_close, needs_gpu, reference

pytestmark = pytest.mark.filterwarnings("ignore:.*cfg_syntax")
every_case = pytest.mark.parametrize("name", CASES)


def cases_with(setting):
    return pytest.mark.parametrize("name", [name for name, settings in CASES.items() if settings.get(setting)])


@every_case
def test_numpy_reference(name):
    case = Case(name)
    described = architecture(case.cfg)
    net = described.build(steps=described.net.time_steps)
    parameters = unpack(described.specs_at(None), read_weights(case.weights))
    case.check(reference([net.outputs[i] for i in case.layers], {**parameters, "input": case.input}))


@every_case
@pytest.mark.parametrize("engine", ["native", "torch"])
def test_forward(name, engine):
    case = Case(name)
    model = dusknet.load(case.cfg, case.weights, engine=engine)
    case.check(model.forward(case.input, case.layers))
    model.reset()
    case.check(model.forward(case.input), model.architecture.choose(None))  # fused, with no layer kept


@every_case
@needs_gpu
def test_forward_on_gpu(name):
    case = Case(name)
    case.check(dusknet.load(case.cfg, case.weights, engine="torch", device="cuda").forward(case.input, case.layers))


@every_case
def test_network_forward(name):
    case = Case(name)
    outputs = Network.load(case.cfg, case.weights).eval()(torch.from_numpy(case.input), case.layers)
    case.check([output.detach().numpy() for output in outputs])


@every_case
def test_onnx(name, tmp_path):
    case = Case(name)
    export(dusknet.load(case.cfg, case.weights), tmp_path / "net.onnx", layers=case.layers)
    case.check(onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": case.input}))


@cases_with("train")
def test_input_gradient(name, device, without_tf32):
    case = Case(name)
    x = torch.tensor(case.input, device=device, requires_grad=True)
    (y,) = Network.load(case.cfg, case.weights).to(device)(x, [-1])
    y.backward(torch.tensor(case.arrays["top_grad"], device=device).view_as(y))
    tolerance = case.settings["train_tol"]
    assert_close(y.detach().cpu().reshape(case.arrays["train_out"].shape), case.arrays["train_out"], tolerance)
    assert_close(x.grad.cpu(), case.arrays["input_grad"], tolerance)


@cases_with("boxes")
@pytest.mark.parametrize("fit_name", ["stretch", "letterbox"])
@pytest.mark.parametrize("sample", [0, 1])
def test_boxes_and_nms(name, fit_name, sample):
    case = Case(name)
    settings, model = case.settings["boxes"], dusknet.load(case.cfg, case.weights)
    threshold, size = settings["thresh"], (settings["image_w"], settings["image_h"])
    fit, listed = getattr(Fit, fit_name)(size, model.size), []
    for head, output in zip(model.architecture.heads.values(), model.forward(case.input), strict=True):
        lists_all = head.kind in ("region", "detection")
        decode = Decoder(head, (-1, *output.shape[1:]), case.input.shape)
        boxes, objectness, scores = decode(output[sample], -1 if lists_all else threshold)
        passes = (scores > threshold) & ((objectness > threshold) | (not head.gated))
        boxes = boxes * (size * 2) if isinstance(head, Detection) else fit.to_picture(boxes)
        listed.append(np.hstack([boxes, objectness ** (head.kind != "region"), scores * passes]))
    rows, key = np.vstack(listed), f"boxes_{sample}_{fit_name}"
    assert_close(rows[:, :4], case.arrays[key][:, :4])
    assert_close(rows[:, 4:], case.arrays[key][:, 4:])

    row, column = np.nonzero(rows[:, 5:])
    for kind, exponent in (("default", None), ("greedynms", 0.6), ("diounms", settings["beta_nms"])):
        kept = suppress(rows[row, :4], rows[row, 5 + column], column, settings["nms_thresh"], exponent)
        survivors = np.argwhere(case.arrays[f"{key}_{kind}"][:, 5:])
        assert sorted(zip(row[kept], column[kept], strict=True)) == list(map(tuple, survivors)), kind
