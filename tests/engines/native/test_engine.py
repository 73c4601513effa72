"""The native engine's promises about threads, processes, memory, bad numbers and its cache."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import dusknet
from dusknet.engines.native.codegen import cache, target
from dusknet.engines.native.kernels.elementwise import Elementwise
from dusknet.engines.native.runtime import thread_pool as threads
from dusknet.engines.native.runtime.dispatcher import Job, Lead
from dusknet.engines.native.schedule.plan import NumpyStep
from dusknet.graph.ops import Conv
from dusknet.graph.passes import for_inference
from dusknet.graph.tensor import toposort
from dusknet.utils.cores import default_threads

from support import assert_close, meaning, noise, photo, run_dusknet, write_detector, write_model


@pytest.fixture
def model(tmp_path):
    return dusknet.load(*write_detector(tmp_path), threads=2)


def steps_of(model):
    return model.runner.compiled(model.architecture.choose(None)).run.program.plan.steps


def test_results_are_copies(model):
    (first,) = model.forward(noise(1, 3, 48, 64))
    kept = first.copy()
    model.forward(noise(1, 3, 48, 64, seed=1))
    assert (first == kept).all()


def test_many_threads_share_one_model(model):
    inputs = [noise(1, 3, 48, 64, seed=seed) for seed in range(8)]
    expected = [model.forward(x)[0] for x in inputs]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(model.forward, inputs * 25))
    assert all((got == wanted).all() for (got,), wanted in zip(results, expected * 25, strict=True))


@pytest.mark.parametrize("count", [1, 3, 16])
def test_any_thread_count_gives_the_same_result(tmp_path, model, count):
    x = noise(3, 3, 240, 320)
    one, other = (dusknet.load(*write_detector(tmp_path), size=(320, 240), threads=n) for n in (2, count))
    for _ in range(10):
        assert_close(other.forward(x)[0], one.forward(x)[0])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_survives_a_fork_in_the_middle_of_a_run(model):
    x, stop = noise(1, 3, 48, 64), threading.Event()
    (expected,) = model.forward(x)

    def keep_busy():
        while not stop.is_set():
            model.forward(x)

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(
                target=lambda: assert_close(model.forward(x)[0], expected)
            )
            child.start()
            child.join(30)
            child.kill()
            assert child.exitcode == 0
    finally:
        stop.set()
        busy.join()


def test_pickles(model):
    x = noise(1, 3, 48, 64)
    assert (pickle.loads(pickle.dumps(model)).forward(x)[0] == model.forward(x)[0]).all()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs timer signals")
def test_ctrl_c_leaves_no_worker_running(tmp_path):
    model, x = dusknet.load(*write_detector(tmp_path), size=(640, 480), threads=4), noise(1, 3, 480, 640)
    (expected,) = model.forward(x)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(30):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.002 + attempt * 1e-4)
                while True:
                    model.forward(x)
            assert model._native._crew.pool._job[Job.OPEN] == 0
            assert (model.forward(x)[0] == expected).all()
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs thread clocks")
def test_idle_workers_sleep_and_end_with_their_model(tmp_path):
    model = dusknet.load(*write_detector(tmp_path), threads=2)
    model.forward(noise(1, 3, 48, 64))
    (worker,) = model._native._crew.pool._workers
    clock = time.pthread_getcpuclockid(worker.ident)
    time.sleep(0.3)
    before = time.clock_gettime(clock)
    time.sleep(0.2)
    assert time.clock_gettime(clock) == before

    program = weakref.ref(model.runner.compiled(model.architecture.choose(None)).run.program)
    del model
    gc.collect()
    worker.join(10)
    assert not worker.is_alive()
    assert program() is None


def test_threads_spin_less_when_they_outnumber_the_cores():
    cores = default_threads()
    assert threads.Pool(cores + 1)._job[Job.SPINS] < threads.Pool(cores)._job[Job.SPINS] / 10


@pytest.mark.parametrize("shape", [(3, 48, 64), (1, 3, 64, 48), (1, 1, 48, 64), (1, 48, 64, 3), (0, 3, 48, 64)])
def test_shapes_are_checked_at_the_door(model, shape):
    with pytest.raises(dusknet.DusknetError, match=r"takes \(batch, 3, 48, 64\)"):
        model.forward(np.zeros(shape, np.float32))


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [(0, 0, 0, 0), (1, 2, 47, 63)])
def test_non_finite_input_is_an_error(tmp_path, engine, bad, place):
    x = noise(2, 3, 48, 64)
    x[place] = bad
    with pytest.raises(dusknet.DusknetError, match="input holds NaN"):
        dusknet.load(*write_detector(tmp_path), engine=engine).forward(x)


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("after", ["", "[activation] activation=relu", "[maxpool] size=2", "[logistic]"])
def test_non_finite_output_is_an_error(tmp_path, engine, after):
    model = dusknet.load(*write_model(tmp_path, f"[lrn] kappa=-1 {after}"), engine=engine)
    with pytest.raises(dusknet.DusknetError, match="output holds NaN"):
        model.forward(noise(1, 3, 7, 9))


def test_denormals_are_flushed_inside_and_only_inside(tmp_path):
    model = dusknet.load(*write_model(tmp_path, "[upsample] stride=1 scale=0.5"))
    tiny = np.full((1, 3, 7, 9), 1e-40, np.float32)
    assert not model.forward(tiny)[0].any()
    assert (tiny * np.float32(0.5)).all()


def test_routes_and_epilogues_cost_no_step(tmp_path):
    conv = "[conv] filters=32 batch_normalize=1 activation=mish"
    body = f"{conv} [route] layers=-1 groups=2 group_id=1 {conv} [shortcut] from=0 [sam] from=0 [route] layers=-1,0"
    labels = [step.kernel.label for step in steps_of(dusknet.load(*write_model(tmp_path, body)))]
    assert labels == ["nchwtonhwc", "direct 1x1", "direct 1x1", "nhwctonchw"]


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
    assert_close(model.forward(x, layers)[-1], meaning(graph, {**model.parameters, "input": x})[-1])


def test_the_core_layers_run_on_generated_kernels(tmp_path):
    body = """[conv] filters=7 [lrn] [maxpool] size=3 stride=2 antialiasing=1 [sam] from=-1
        [shortcut] from=0,1 weights_type=per_channel weights_normalization=softmax [route] layers=-1,-2
        [maxpool] maxpool_depth=1 out_channels=3 [upsample] [shortcut] from=-3"""
    steps = steps_of(dusknet.load(*write_model(tmp_path, body)))
    assert not any(isinstance(step, NumpyStep) for step in steps)
    assert any(isinstance(step.kernel, Elementwise) for step in steps)


def test_buffers_are_reused(tmp_path):
    def arena(depth):
        model = dusknet.load(*write_model(tmp_path, "[conv] filters=32 size=3 pad=1 " * depth, width=40, height=40))
        return model.runner.compiled((depth - 1,)).run.program.schedule.arena

    assert arena(30) <= 1.5 * arena(4)


def test_the_cache_key_covers_the_machine_and_the_generator(monkeypatch):
    host = target.host()
    variants = [host, host._replace(cpu="other"), host._replace(features="+other"), host._replace(triple="other")]
    keys = {cache.name_for(Lead(), variant) for variant in variants}
    monkeypatch.setattr(cache.llvmlite, "__version__", "0")
    keys.add(cache.name_for(Lead(), host))
    monkeypatch.setattr(cache, "_source_digest", lambda: "edited")
    assert len(keys | {cache.name_for(Lead(), host)}) == 6


def test_no_state_of_the_cache_changes_a_result(tmp_path, monkeypatch):
    cfg, weights = write_detector(tmp_path)
    Image.fromarray(photo()).save(tmp_path / "a.png")
    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path / "cache"))

    def detect(_=None):
        result = run_dusknet("detect", tmp_path / "a.png", "--cfg", cfg, "--weights", weights, "--json", "-")
        assert result.returncode == 0, result.stderr
        return result.stdout

    with ThreadPoolExecutor(4) as pool:  # four processes fill it at once
        (expected,) = set(pool.map(detect, range(4)))
    assert "confidence" in expected
    files = sorted((tmp_path / "cache" / "kernels").iterdir())
    written = [file.stat().st_mtime_ns for file in files]
    assert detect() == expected
    assert [file.stat().st_mtime_ns for file in files] == written

    sound = [file.read_bytes() for file in files]
    for index, (file, data) in enumerate(zip(files, sound, strict=True)):
        flipped = data[:200] + bytes([data[200] ^ 4]) + data[201:]
        file.write_bytes([flipped, data[: len(data) // 2], b"", sound[index - 1]][index % 4])
    assert detect() == expected
    assert [file.read_bytes() for file in files] == sound

    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path / "a.png"))  # not even root can make a folder there
    assert detect() == expected


def test_passes_leave_the_parameters_alone(tmp_path):
    model = dusknet.load(*write_detector(tmp_path))
    stored = np.fromfile(tmp_path / "net.weights", "<f4", offset=20)
    assert (np.concatenate([array.ravel() for array in model.parameters.values()]) == stored).all()


WIDE_HEADS = """
    [conv] filters=32 size=3 stride=2 pad=1 activation=leaky
    [conv] filters=75 activation=linear [yolo] classes=20 num=3 anchors=4,5,6,7,8,9 scale_x_y=1.1
    [route] layers=0 [conv] filters=32 size=3 stride=2 pad=1 activation=leaky
    [conv] filters=50 activation=logistic [yolo] classes=20 num=2 anchors=14,15,16,17 new_coords=1
    [route] layers=4 [conv] filters=145 activation=linear [Gaussian_yolo] classes=20 num=5
"""
SIZE = {"width": 104, "height": 72, "channels": 3}


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_heads_skip_only_the_cells_that_hold_no_object(tmp_path, precision):
    model, pixels = dusknet.load(*write_model(tmp_path, WIDE_HEADS, **SIZE), precision=precision), photo(104, 72)
    fit = model.fit(pixels)
    whole = model.run(pixels, fit)
    assert all(output.all() for output in whole)
    for index, head in enumerate(model.heads.layers.values()):
        best = whole[index][0, head.objectness_channels].max(0)
        for threshold in (0, *np.quantile(best, [0.5, 0.97]), 1):
            (sieved,) = model.run(pixels, fit, threshold)[index]
            kept = sieved.any(0)
            assert kept[best > threshold].all() and not kept[best < 0.9 * threshold].any()
            assert (sieved[:, kept] == whole[index][0][:, kept]).all()
            expected = model.heads.candidates(whole, fit, threshold).suppressed(0)
            assert np.array_equal(model.detect(pixels, threshold, nms=0).confidence, expected.scores)


def test_a_head_that_another_layer_reads_stays_whole(tmp_path):
    files = write_model(tmp_path, WIDE_HEADS.replace("layers=0", "layers=2"), **SIZE)
    model, pixels = dusknet.load(*files), photo(104, 72)
    whole, sieved = (model.run(pixels, model.fit(pixels), threshold) for threshold in (None, 1))
    assert (sieved[0] == whole[0]).all() and not sieved[2].all()


@pytest.mark.parametrize(("count", "batch"), [(2, 2), (2, 5), (3, 7), (4, 3)])
def test_a_batch_gives_what_its_samples_give(tmp_path, count, batch):
    model, x = dusknet.load(*write_detector(tmp_path), threads=count), noise(batch, 3, 48, 64)
    expected = np.concatenate([model.forward(sample[None])[0] for sample in x])
    for _ in range(20):
        assert (model.forward(x)[0] == expected).all()
    x[1, 0, 0, 0] = np.nan
    with pytest.raises(dusknet.DusknetError, match="input holds NaN"):
        model.forward(x)


OUTLIVES_MAIN = """
import sys, threading, numpy, dusknet
model, pictures = dusknet.load(*sys.argv[1:]), [numpy.zeros((48, 64, 3), "uint8")] * 9
unfinished = model.stream(pictures)
next(unfinished)

def work():
    threading.main_thread().join()
    print(len(list(model.stream(pictures))), next(unfinished).image.shape)

threading.Thread(target=work).start()
"""


def test_a_thread_can_stream_after_the_main_one_has_ended(tmp_path):
    words = [sys.executable, "-c", OUTLIVES_MAIN, *write_detector(tmp_path)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=60, check=True)
    assert (result.stdout, result.stderr) == ("9 (48, 64, 3)\n", "")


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
        expected = meaning([outputs[index] for index in layers], {**model.parameters, "input": x})
        for pair in zip(model.forward(x, layers), expected, strict=True):
            assert_close(*pair)


def test_nothing_holds_on_to_freed_parameters(tmp_path):
    gc.disable()
    try:
        model, pixels = dusknet.load(*write_model(tmp_path, WIDE_HEADS, **SIZE)), photo(104, 72)
        expected, arrays = model.detect(pixels).xyxy, list(map(weakref.ref, model.parameters.values()))
        model.free_parameters()
        assert arrays and all(array() is None for array in arrays)
    finally:
        gc.enable()
    assert len(expected) and (model.detect(pixels).xyxy == expected).all()


@pytest.mark.parametrize("sign", [1, -1, 0])
@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_heads_do_not_skip_an_overflow(tmp_path, sign, precision):
    body = "[conv] filters=32 activation=linear [conv] filters=32 activation=leaky [conv] filters=75 activation=linear"
    model = dusknet.load(*write_model(tmp_path, f"{body} [yolo] classes=20 num=3", **SIZE))
    parameters = {name: array.copy() for name, array in model.parameters.items()}
    parameters["layers.0.bias"][0] = parameters["layers.1.weight"][0, 0] = 1e30
    parameters["layers.1.weight"][1:, 0] = 0
    parameters["layers.2.weight"][:, 0] = sign
    broken = dusknet.Model(model.architecture, parameters, model.names, model.settings._replace(precision=precision))
    with pytest.raises(dusknet.DusknetError, match="NaN or infinity"):
        broken.detect(photo(104, 72))
