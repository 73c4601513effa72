"""Machine code on disk. A cache that is damaged or cannot be written costs time, never a result."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from dusknet.errors import DusknetError
from dusknet.formats.files import replacing

_DIGEST_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("DUSKNET_CACHE") or platformdirs.user_cache_dir("dusknet")) / "kernels"


def read(name: str) -> bytes | None:
    with suppress(OSError):
        stored = (folder() / name).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def write(name: str, machine_code: bytes) -> None:
    with suppress(DusknetError), replacing(folder() / name) as draft:
        draft.write_bytes(_digest(name, machine_code) + machine_code)


def _digest(name: str, machine_code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + machine_code).digest()
