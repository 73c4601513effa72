"""The native engine's promises about threads, processes and bad numbers."""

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

import dusknet
from dusknet.engines.native.runtime.dispatcher import Job
from dusknet.engines.native.runtime.thread_pool import ThreadPool
from dusknet.utils.cores import default_threads

from support import (
    assert_close,
    noise,
    write_detector,
    write_model,
)


@pytest.fixture
def model(tmp_path):
    return dusknet.load(*write_detector(tmp_path), threads=2)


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
            assert model.engine._context.pool._job[Job.OPEN] == 0
            assert (model.forward(x)[0] == expected).all()
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="needs thread clocks")
def test_idle_workers_sleep_and_end_with_their_model(tmp_path):
    model = dusknet.load(*write_detector(tmp_path), threads=2)
    model.forward(noise(1, 3, 48, 64))
    (worker,) = model.engine._context.pool._workers
    clock = time.pthread_getcpuclockid(worker.ident)
    time.sleep(0.3)
    before = time.clock_gettime(clock)
    time.sleep(0.2)
    assert time.clock_gettime(clock) == before

    program = weakref.ref(model.runner.compiled(model.architecture.choose(None))[0].program)
    del model
    gc.collect()
    worker.join(10)
    assert not worker.is_alive()
    assert program() is None


def test_threads_spin_less_when_they_outnumber_the_cores():
    cores = default_threads()
    assert ThreadPool(cores + 1)._job[Job.SPINS] < ThreadPool(cores)._job[Job.SPINS] / 10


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
