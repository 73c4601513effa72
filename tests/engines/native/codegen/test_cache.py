"""The disk cache of machine code and kernel choices."""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from PIL import Image

from dusknet.engines.native import instruction_sets
from dusknet.engines.native.codegen import cache
from dusknet.engines.native.instruction_sets import host
from dusknet.engines.native.runtime.dispatcher import Lead

from support import photo, run_dusknet, write_detector


def test_the_cache_key_covers_the_machine_and_the_generator(monkeypatch):
    host = instruction_sets.host()
    variants = [host, host._replace(cpu="other"), host._replace(features="+other"), host._replace(triple="other")]
    keys = {cache.key_for(Lead(), variant) for variant in variants}
    monkeypatch.setattr(cache.llvmlite, "__version__", "0")
    keys.add(cache.key_for(Lead(), host))
    monkeypatch.setattr(cache, "_source_digest", lambda: "edited")
    assert len(keys | {cache.key_for(Lead(), host)}) == 6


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
        flipped = data[:-9] + bytes([data[-9] ^ 4]) + data[-8:]
        file.write_bytes([flipped, data[: len(data) // 2], b"", sound[index - 1]][index % 4])
    assert detect() == expected
    assert [file.read_bytes() for file in files] == sound

    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path / "a.png"))  # not even root can make a folder there
    assert detect() == expected


def test_the_least_recently_used_entries_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("DUSKNET_CACHE", str(tmp_path))
    keys, folder = [cache.key_for(number, host()) for number in range(6)], tmp_path / "kernels"
    for age, key in enumerate(keys[1:], 1):
        cache.put(key, bytes(10_000))
        os.utime(folder / key, (1000 - age, 1000 - age))
    os.utime(folder / keys[5], (2000, 1))  # written long ago, but read lately
    (folder / "notes.txt").write_bytes(bytes(50_000))
    monkeypatch.setattr(cache, "_MOST_BYTES", 35_000)
    monkeypatch.setattr(cache, "_writes", itertools.count())
    cache.put(keys[0], bytes(10_000))
    assert {path.name for path in folder.iterdir()} == {keys[0], keys[1], keys[5], "notes.txt"}


def test_without_sources_the_executable_keys_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "dusknet/engines/native/codegen/cache.pyc"))
    monkeypatch.setattr(sys, "executable", str(app := tmp_path / "app"))
    app.touch()
    first = cache._source_digest.__wrapped__()
    os.utime(app, (1, 1))
    assert cache._source_digest.__wrapped__() != first
