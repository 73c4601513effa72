"""Whatever the input: no crash, no stray memory access, no runaway memory."""

import ctypes
import gc
import mmap
import random
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import fuzzing
import numpy as np
import pytest

import dusknet
from dusknet.engines.native import engine
from dusknet.engines.native.runtime import program
from dusknet.engines.native.schedule import call_table, memory
from dusknet.inference.model import Settings, seeded_model

from support import assert_close, photo, write_cfg, write_detector, write_model

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses mprotect and /proc")
PAGE = mmap.PAGESIZE


@pytest.mark.parametrize("kind", ["cfg", "weights", "labels"])
def test_mutated_files_are_read_or_refused(kind, tmp_path):
    rng, accepts, samples, outcomes = random.Random(0), fuzzing.reader(kind, tmp_path), fuzzing.samples(kind), set()
    for _ in range(1500):
        data = bytearray(rng.choice(samples))
        for _ in range(rng.randint(1, 3)):
            start, other = rng.randrange(len(data) + 1), rng.choice(samples)
            insert = rng.choice([b"", rng.randbytes(4), b"9", b"-", b"0", other[rng.randrange(len(other)) :][:40]])
            data[start : start + rng.choice([0, 1, 4, 40])] = insert
        outcomes.add(accepts(data))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("body", "size", "message"),
    [
        ("[dropout] " * 10_001, 8, "10,000 layers"),
        ("[conv] filters=30000 " * 5, 1, "parameters"),
        ("[conv] filters=4000", 1000, "values"),
        ("[conv] filters=1000 " * 3 + "[shortcut] from=-2,-3", 1000, "GB of memory"),
    ],
    ids=["layers", "parameters", "one map", "all maps"],
)
def test_limits_refuse_before_allocating(tmp_path, body, size, message):
    with pytest.raises(dusknet.DusknetError, match=message):
        seeded_model(write_cfg(tmp_path, body, width=size, height=size), Settings())


def test_a_huge_picture_is_refused_by_its_header(tmp_path):
    (tmp_path / "huge.ppm").write_bytes(b"P6 20000 20000 255 ")
    with pytest.raises(dusknet.DusknetError, match=r"huge\.ppm.*limit"):
        dusknet.load(*write_detector(tmp_path)).detect(tmp_path / "huge.ppm")


class Fences:
    """Gives every buffer pages of its own, hard against a page that may not be touched."""

    def __init__(self, at_end):
        self.at_end, self.arenas, self.kept = at_end, {}, []

    def lay_out(self, sizes):
        offsets, fences = [], [0]
        for size in sizes:
            end = fences[-1] + PAGE + -(-size // PAGE) * PAGE
            offsets.append(end - size if self.at_end else fences[-1] + PAGE)
            fences.append(end)
        return offsets, fences

    def fenced(self, fences):
        self.kept.append(block := np.frombuffer(mmap.mmap(-1, fences[-1] + PAGE), np.uint8))
        for fence in fences:
            assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(block[fence:].ctypes.data), mmap.PAGESIZE, 0)
        return block

    def array(self, count, dtype=np.uint8):
        (offset,), fences = self.lay_out([size := count * np.dtype(dtype).itemsize])
        return self.fenced(fences)[offset:][:size].view(dtype)

    def like(self, array):
        (copy := self.array(array.size, np.float32).reshape(array.shape))[...] = array
        return copy

    def install(self, patch):
        def lay_out_arena(uses):
            buffers = list(dict.fromkeys(buffer for buffers in uses for buffer in buffers))
            offsets, fences = self.lay_out([buffer.nbytes for buffer in buffers])
            for buffer, offset in zip(buffers, offsets, strict=True):
                buffer.offset = offset
            self.arenas[fences[-1] + 1] = fences  # a size by which it is known again
            return fences[-1] + 1

        def allocate(size, *dtype):
            return self.fenced(self.arenas[size]) if size in self.arenas else self.array(size, *dtype)

        arguments = engine.NativeExecutable._arguments
        patch.setattr(call_table, "lay_out_arena", lay_out_arena)
        patch.setattr(program, "allocate", allocate)
        patch.setattr(memory, "_BLOCK_BYTES", 0)
        patch.setattr(memory, "allocate", self.array)
        patch.setattr(engine.NativeExecutable, "_arguments", lambda *given: list(map(self.like, arguments(*given))))


def run_between_fences(cfg, weights, x):
    expected = dusknet.load(cfg, weights).forward(x)
    for at_end in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            Fences(at_end).install(patch)
            for got, wanted in zip(dusknet.load(cfg, weights).forward(x), expected, strict=True):
                assert_close(got, wanted)


def wide_network(seed, folder):
    """Large enough for Winograd and for bands of rows, at odd sizes."""
    rng = random.Random(seed)
    size, (a, b) = {"width": rng.randint(30, 150), "height": rng.randint(30, 150)}, rng.sample([17, 32, 43, 64], 2)
    body = f"""[conv] filters={a} size=3 pad=1 [conv] filters={a} groups={a} size=3 pad=1 stride={rng.randint(1, 2)}
        [conv] filters={b} batch_normalize=1 [conv] filters={a} size=3 pad=1 [maxpool] stride=2
        [conv] filters={b} size=3 pad=1 stride=2"""
    x = np.random.default_rng(seed).random((1, 3, size["height"], size["width"]), np.float32)
    return (*write_model(folder, body, seed, **size), x)


@needs_linux
@pytest.mark.parametrize("seed", range(8))
def test_kernels_touch_only_their_buffers(seed, tmp_path):
    from engines.test_random_networks import random_network

    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a stray access kills the process
        pool.submit(run_between_fences, *(random_network if seed % 2 else wide_network)(seed, tmp_path)).result()


def train_between_fences(cfg, weights, x):
    import torch

    from dusknet.nn import Network
    from dusknet.training.accelerated import Accelerated

    def gradients():
        network = Network.load(cfg, weights)
        (y,) = Accelerated(network, [len(network.layers) - 1], (), threads=2)(torch.from_numpy(x.repeat(2, 0)))
        return torch.autograd.grad(y.square().sum(), list(network.parameters()))

    expected = gradients()
    for at_end in (True, False):
        with pytest.MonkeyPatch.context() as patch:
            (fences := Fences(at_end)).install(patch)
            patch.setattr("dusknet.engines.torch.hybrid._array", lambda t, like=fences.like: like(t.detach().numpy()))
            for got, wanted in zip(gradients(), expected, strict=True):
                assert_close(got, wanted)


@needs_linux
def test_training_kernels_touch_only_their_buffers(tmp_path):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for seed in range(3):
            pool.submit(train_between_fences, *wide_network(seed, tmp_path)).result()


@needs_linux
def test_the_fences_are_real():
    code = "import ctypes, test_limits as t; ctypes.memset(t.Fences(True).array(20).ctypes.data + 20, 0, 1)"
    assert subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=False).returncode < 0


def growth_in_megabytes(work, count):
    def resident():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 2**20

    for index in range(count + count // 10):
        if index == count // 10:
            before = resident()
        work()
    return resident() - before


@needs_linux
def test_memory_stays_flat(tmp_path):
    files, picture = write_detector(tmp_path), photo()
    model = dusknet.load(*files)
    assert growth_in_megabytes(lambda: model.detect(picture, 0.6), 20_000) < 5
    assert growth_in_megabytes(lambda: dusknet.load(*files).detect(picture), 200) < 10


def test_a_process_pool_gives_the_same_boxes(tmp_path):
    model, pictures = dusknet.load(*write_detector(tmp_path)), [photo(seed=seed) for seed in range(4)]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for picture, found in zip(pictures, pool.map(model.detect, pictures), strict=True):
            assert len(found)
            assert np.array_equal(found.xyxy, model.detect(picture).xyxy)
