"""Machine code and choices of kernels, on disk. A damaged or read-only cache costs time, never a result."""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite

from dusknet.engines.native.codegen.target import Target
from dusknet.errors import DusknetError
from dusknet.formats.files import cache_folder, replacing

_DIGEST_BYTES = 32


def name_for(subject: object, target: Target) -> str:
    """The subject's repr must tell it from every other."""
    key = repr((_source_digest(), llvmlite.__version__, target, subject))
    return f"{type(subject).__name__}_{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def kept(name: str, make: Callable[[], bytes]) -> bytes:
    path = cache_folder() / "kernels" / name
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    content = make()
    with suppress(DusknetError), replacing(path) as draft:
        draft.write_bytes(_digest(name, content) + content)
    return content


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


@functools.cache
def _source_digest() -> str:
    here = Path(__file__).parents[1]
    sources = sorted([*here.rglob("*.py"), here.parents[1] / "graph/ops.py", here.parents[1] / "vision/boxes.py"])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
