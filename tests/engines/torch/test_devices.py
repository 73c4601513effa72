"""The code for GPUs: on a CPU as far as that goes, and on a GPU if there is one."""

import contextlib
import functools
import itertools
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import dusknet
from dusknet import DusknetError
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.torch import replay, transfers
from dusknet.engines.torch.engine import TorchEngine
from dusknet.engines.torch.resize import resize
from dusknet.errors import DusknetWarning
from dusknet.training import method, step
from dusknet.training.method import Method
from dusknet.vision.fit import Fit

from runs import BODY, CLASSIFIER, RECIPE, YOLO, cfg_for, files_of, training
from support import CASES, Case, assert_close, needs_gpu, noise, photo, write_cfg, write_detector

SMOOTH_CORE = """
    [conv] filters=8 size=3 stride=2 pad=1 batch_normalize=1 activation=mish [lrn] size=3 alpha=0.01 kappa=2
    [conv] filters=8 activation=logistic [sam] from=-2
    [shortcut] from=0,1 weights_type=per_channel weights_normalization=softmax
    [route] layers=-1,0 groups=2 group_id=1 [maxpool] stride=4 size=4
"""


def test_resize_is_the_native_one(tmp_path, device):
    rng, native = random.Random(0), dusknet.load(*write_detector(tmp_path)).engine.resize
    for _ in range(12):
        size, canvas = ((rng.choice([1, 2, 7, 133]), rng.choice([1, 3, 20, 41])) for _ in range(2))
        pixels, fit = photo(*size)[..., ::-1], rng.choice([Fit.stretch, Fit.letterbox, Fit.cover])(size, canvas)
        assert_close(resize(pixels, fit, torch.device(device)).cpu(), native(pixels, fit))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shared_bytes", [0, 10**9], ids=["on threads", "alone"])
def test_any_array_travels_whole(device, monkeypatch, shared_bytes):
    monkeypatch.setattr(transfers, "_SHARED_BYTES", shared_bytes)
    frozen = np.frombuffer(photo().tobytes(), np.uint8)
    given = [photo()[..., ::-1], frozen, noise(2, 3, 5, 7).transpose(0, 3, 1, 2), noise(4, 4).astype(">f8")]
    returned = transfers.download([transfers.upload(array, torch.device(device)) for array in given])
    for got, expected in zip(returned, given, strict=True):
        assert np.array_equal(got, expected)
        assert got.flags.owndata


def assert_same_boxes(got, expected):
    assert got.class_id.tolist() == expected.class_id.tolist()
    assert_close(got.confidence, expected.confidence)
    assert_close(got.relative, expected.relative)


@pytest.mark.parametrize("name", [name for name in CASES if any(key.startswith("boxes") for key in Case(name).arrays)])
def test_every_head_decodes_on_the_device(name, device):
    case = Case(name)
    native, other = (dusknet.load(case.cfg, case.weights, **how) for how in ({}, {"engine": "torch", "device": device}))
    for threshold in (0.02, 0.3):
        got, expected = (model.detect(photo(), threshold, nms=0) for model in (other, native))
        by_place = [found[np.lexsort((found.class_id, *found.relative.round(3).T))] for found in (got, expected)]
        assert_same_boxes(*by_place)


def test_stream_batches_keep_the_order_around_bad_pictures(tmp_path, device):
    model = dusknet.load(*write_detector(tmp_path), engine="torch", device=device, letterbox=True)
    pictures, events = [photo(40 + seed, 70 - seed, seed) for seed in range(35)], []
    for frame in model.stream([*pictures[:5], b"junk", *pictures[5:]], 0.25, on_error=events.append):
        events.append(frame.detections)
    assert isinstance(events.pop(5), DusknetError)
    for found, picture in zip(events, pictures, strict=True):
        assert_same_boxes(found, model.detect(picture, 0.25))
    assert sum(map(len, events))


def test_half_precision_is_close(tmp_path, device):
    model, x = dusknet.load(*write_detector(tmp_path)), noise(2, 3, 48, 64)
    engine = TorchEngine(model.parameters, device, None, "fast")
    engine.dtype = torch.float16
    (got,) = engine.download(engine.compile(model.architecture.build().outputs[-1:])({"input": x}))
    (expected,) = model.forward(x)
    assert got.dtype == np.float32
    assert 1e-5 < np.abs(got - expected).max() / np.abs(expected).max() < 1e-2


@needs_gpu
def test_replays_follow_their_inputs(tmp_path):
    native, gpu = (
        dusknet.load(*write_detector(tmp_path), **how) for how in ({}, {"engine": "torch", "device": "cuda"})
    )
    inputs = [noise(1 + seed % 6, 3, 48, 64, seed=seed) for seed in range(30)]
    for (got,), x in zip([gpu.forward(x) for x in inputs], inputs, strict=True):
        assert_close(got, native.forward(x)[0])


def test_only_shapes_that_recur_are_recorded(monkeypatch):
    recorded = []
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(replay, "_run_eagerly", lambda function, inputs, _: function(*inputs))
    monkeypatch.setattr(replay, "_Recording", lambda function, inputs, *_: recorded.append(len(inputs[0])) or function)
    double = replay.Replayed(lambda x: [2 * x], torch.device("cpu"))
    assert [double(torch.ones(size))[0].sum() for size in (8, 8, 3, 8, 8, 3)] == [16, 16, 6, 16, 16, 6]
    assert recorded == [8]


@needs_gpu
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_it_learns_on_a_gpu(data, precision):
    assert list(training(data, cfg_for(300), device="cuda", precision=precision))[-1].score > 0.9


@needs_gpu
@pytest.mark.parametrize(
    ("head", "net"),
    [
        (f"{YOLO} iou_loss=ciou iou_thresh=0.2 random=1", "mosaic=1 resize_step=16 max_batches=125"),
        (f"[empty] stopbackward=6 {YOLO}", "adam=1 learning_rate=0.001"),
        (f"{YOLO} truth_thresh=0.7", ""),
        ("[conv] filters=11 activation=linear [Gaussian_yolo] classes=2 anchors=16,16 iou_loss=giou", ""),
        ("[conv] filters=7 activation=linear [region] classes=2 anchors=2,2 softmax=1", ""),
        (f"{CLASSIFIER} [cost]", "cutmix=1"),
    ],
    ids=["resized", "thawed", "truth_thresh", "Gaussian_yolo", "region", "classifier"],
)
def test_a_gpu_follows_the_cpu_through_the_core_layers(data, without_tf32, head, net):
    """From the third pass of each size on, the GPU replays a recording, where the head allows it."""
    cfg = write_cfg(".", f"{SMOOTH_CORE} {head}", 64, 48, net=f"{net} learning_rate=0.0003 {RECIPE} max_batches=24")
    runs = [training(data, cfg, device=device, backup=Path(device), engine="torch") for device in ("cpu", "cuda")]
    start = runs[0].network.arrays()
    expected, got = ([progress.loss for progress in itertools.islice(run, 24)] for run in runs)
    assert got == pytest.approx(expected, rel=1e-3)
    expected, got = (np.concatenate([(a - start[n]).ravel() for n, a in run.network.arrays().items()]) for run in runs)
    assert_close(got, expected, 1e-3)


@needs_gpu
def test_a_gpu_that_runs_out_of_memory_goes_on(data):
    cfg = write_cfg(".", f"{BODY} {YOLO}", 1024, 1024, net=f"batch=32 subdivisions=1 {RECIPE} max_batches=6")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**30) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.warns(DusknetWarning, match="ran out of memory"):
            assert len(list(training(data, cfg, device="cuda"))) == 6
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_it_learns_on_two_gpus(data):
    assert list(training(data, cfg_for(300), device="cuda:0,cuda:1"))[-1].score > 0.9


@pytest.mark.parametrize(
    "method", [Method("torch", torch.float16), Method("torch", torch.bfloat16, compiled=True)], ids=str
)
def test_mixed_precision_follows_float32_and_resumes(data, monkeypatch, method):
    cfg, compile = cfg_for(14), torch.compile
    exact = [progress.loss for progress in training(data, cfg, backup=Path("exact"))]
    monkeypatch.setattr(Method, "choose", lambda *_: method)
    monkeypatch.setattr(torch, "compile", lambda f, **options: compile(f, backend="eager", fullgraph=True, **options))
    mixed = [progress.loss for progress in training(data, cfg, backup=Path("whole"))]
    assert mixed[0] == pytest.approx(exact[0], rel=0.02)
    assert mixed[0] != exact[0]
    assert mixed[-1] < 0.8 * mixed[0]
    for _ in (run := training(data, cfg)):
        run.stop()
    list(training(data, cfg, resume=True))
    assert files_of("backup") == files_of("whole")


def test_running_out_of_memory_raises_the_subdivisions(data, monkeypatch):
    def cfg(subdivisions):
        body = BODY.replace("[dropout] probability=0.02", "")
        return write_cfg(".", f"{body} {YOLO}", 64, 48, net=f"subdivisions={subdivisions} {RECIPE} max_batches=3")

    def cramped(stepper, x, *others, whole=step.TrainStep._pass):
        loss = whole(stepper, x, *others)  # it fails late, when gradients and statistics have already moved
        if len(x) > room:
            raise torch.OutOfMemoryError
        return loss

    list(training(data, cfg(4), backup=Path("planned")))
    monkeypatch.setattr(step.TrainStep, "_pass", cramped)
    room = 2
    with pytest.warns(DusknetWarning, match="ran out of memory"):
        list(training(data, cfg(1)))
    planned, raised = (np.fromfile(f"{folder}/net_final.weights", "<f4", offset=20) for folder in ("planned", "backup"))
    assert_close(raised, planned, 1e-6)
    room = 0
    with pytest.raises(DusknetError, match="even for the smallest pass"), pytest.warns(DusknetWarning):
        list(training(data, cfg(1), overwrite=True))


@pytest.mark.parametrize(
    ("features", "precision", "iterations", "expected"),
    [
        ("+avx2", "exact", 10**5, Method("native")),
        ("+avx2", "fast", 3, Method("torch")),
        ("+avx512bf16", "fast", 3, Method("torch", torch.bfloat16)),
        ("+avx512bf16,+amx-bf16", "fast", 10**5, Method("torch", torch.bfloat16)),
        ("+avx512bf16,+amx-bf16", "exact", 10**5, Method("native")),
    ],
)
def test_the_default_engine(data, monkeypatch, features, precision, iterations, expected):
    monkeypatch.setattr("dusknet.training.method.host", lambda: host()._replace(features=features))
    assert training(data, cfg_for(iterations), precision=precision).method == expected


@pytest.mark.parametrize("precision", ["ieee", "bf16"])
def test_pytorchs_own_precision_setting_changes_nothing_and_is_kept(tmp_path, request, precision):
    for kind, value in ((torch.backends.mkldnn.conv, precision), (torch.backends.cudnn.conv, "ieee")):
        request.addfinalizer(functools.partial(setattr, kind, "fp32_precision", kind.fp32_precision))
        kind.fp32_precision = value
    files, x = write_detector(tmp_path), noise(1, 3, 48, 64)
    assert_close(dusknet.load(*files, engine="torch").forward(x)[0], dusknet.load(*files).forward(x)[0])
    assert torch.backends.mkldnn.conv.fp32_precision == precision


def test_a_gpu_that_is_too_old_is_named(monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging...")

    monkeypatch.setattr(torch, "ones", fail)
    with pytest.raises(DusknetError, match=r"cuda: .*no kernel image.*; install a build of PyTorch for this GPU"):
        TorchEngine({}, "cuda", None, "exact")


@pytest.mark.parametrize("has_headers", [True, False])
def test_torch_compile_needs_pythons_headers(tmp_path, monkeypatch, has_headers):
    if has_headers:
        (tmp_path / "Python.h").touch()
    monkeypatch.setattr(method.sysconfig, "get_path", lambda _: tmp_path)
    monkeypatch.setattr(method.importlib.util, "find_spec", bool)
    monkeypatch.setattr(method.shutil, "which", bool)
    assert method._can_compile() == has_headers
