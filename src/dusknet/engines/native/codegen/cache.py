"""The disk cache of machine code and of kernel choices. A damaged or read-only cache costs time, never a result."""

import functools
import hashlib
import itertools
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite

from dusknet.engines.native.codegen.target import Target
from dusknet.errors import DusknetError
from dusknet.formats.files import cache_folder, replacing

_DIGEST_BYTES = 32
_MOST_BYTES, _DISK_BLOCK = 128 << 20, 4096
_WRITES_BETWEEN_EVICTIONS = 1000
_writes = itertools.count()


def key_for(subject: object, target: Target) -> str:
    """A file name for what is made from `subject`, whose repr must tell it from every other."""
    key = repr((_source_digest(), llvmlite.__version__, target, subject))
    return f"{type(subject).__name__}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def get(key: str, make: Callable[[], bytes]) -> bytes:
    """The cached content, or else that of `make`. It is checked, since a flipped bit could give wrong numbers."""
    with suppress(OSError):
        stored = (cache_folder() / "kernels" / key).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(key, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    content = make()
    with suppress(DusknetError):
        put(key, content)
    return content


def put(key: str, content: bytes) -> None:
    folder = cache_folder() / "kernels"
    with replacing(folder / key) as draft:
        draft.write_bytes(_digest(key, content) + content)
    if next(_writes) % _WRITES_BETWEEN_EVICTIONS == 0:
        with suppress(OSError):  # another process may be evicting too
            _evict(folder)


def _evict(folder: Path) -> None:
    """Removes the least recently used entries that do not fit the size bound."""
    entries, total = [(path.stat(), path) for path in folder.glob("*_" + "[0-9a-f]" * 32)], 0
    for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
        total += max(status.st_size, _DISK_BLOCK)
        if total > _MOST_BYTES:
            path.unlink()


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


@functools.cache
def _source_digest() -> str:
    """Changes with the generators' source. A frozen app may have none, so its executable stands in."""
    package = Path(__file__).parents[3]
    patterns = ("engines/native/**/*.py", "graph/*ops.py", "vision/boxes.py")
    sources = sorted(path for pattern in patterns for path in package.glob(pattern))
    executable = f"{sys.executable} {Path(sys.executable).stat().st_mtime}" if not sources else ""
    return hashlib.sha256(b"".join([executable.encode(), *map(Path.read_bytes, sources)])).hexdigest()
