"""The .weights file: a header, then float32 values with nothing to mark where an array ends."""

import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import replacing

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the real file with git lfs pull",
    b"<": "a web page; download the file again from its direct link",
    b"pk\x03\x04": "a zip archive or a PyTorch checkpoint; give a Darknet .weights file",
    b"[net": "a cfg; give the cfg first and the weights second",
}


class Weights(NamedTuple):
    """The contents of a .weights file, not yet split into layers."""

    path: Path
    values: NDArray[np.float32]
    seen: int
    """Pictures seen in training."""
    header_bytes: int
    transposed: bool
    """Whether connected layers are stored inputs first, as in the oldest files."""


def read_weights(path: Path) -> Weights:
    """A .weights file's values and header. A file of another kind is named as such."""
    with naming(path), path.open("rb") as file:
        if not file.seekable():
            raise DusknetError(f"{path}: weights cannot be read from a pipe; save them as a file")
        start = file.read(64)
        for signature, verdict in _OTHER_FORMATS.items():
            if start.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith(signature):
                raise DusknetError(f"{path}: this is not weights but {verdict}")
        major, minor = struct.unpack_from("<ii", start.ljust(8, b"\0"))
        header = struct.Struct("<12xQ" if major * 10 + minor >= 2 else "<12xI")
        size = os.fstat(file.fileno()).st_size
        if size < header.size or size % 4:
            raise DusknetError(f"{path}: {size:,} bytes cannot be whole weights; download or copy it again")
        file.seek(header.size)
        values = np.fromfile(file, "<f4")
    return Weights(path, values, header.unpack_from(start)[0], header.size, max(major, minor) > 1000)


def write_weights(path: Path, arrays: Iterable[NDArray[np.float32]], seen: int) -> None:
    """Writes the arrays under a version 0.2.5 header, in place of any file at `path`."""
    with replacing(path, durable=True) as draft, draft.open("wb") as file:
        file.write(struct.pack("<iiiQ", 0, 2, 5, seen))
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)
