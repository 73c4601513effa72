"""Machine code on disk. A cache that is damaged or cannot be written costs time, never a result."""

import hashlib
from contextlib import suppress

from dusknet.errors import DusknetError
from dusknet.formats.files import cache_folder, replacing

_DIGEST_BYTES = 32


def read(name: str) -> bytes | None:
    with suppress(OSError):
        stored = (cache_folder() / "kernels" / name).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    return None


def write(name: str, machine_code: bytes) -> None:
    with suppress(DusknetError), replacing(cache_folder() / "kernels" / name) as draft:
        draft.write_bytes(_digest(name, machine_code) + machine_code)


def _digest(name: str, machine_code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + machine_code).digest()
