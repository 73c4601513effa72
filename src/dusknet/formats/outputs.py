"""The one way to write an output file: whole or not at all, and never over a file that dusknet cannot make again.

Each folder has a hidden manifest with the SHA-256 and the name of the reproducible outputs in it. A file that matches
its entry is dusknet's own and unchanged. A lost entry can only cause a refusal, never a lost file.
"""

import hashlib
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dusknet.errors import DusknetError, naming
from dusknet.formats.files import replacing
from dusknet.formats.manifest import manifest_of


@contextmanager
def writing(path: Path, *, durable: bool = False, reproducible: bool = True) -> Iterator[Path]:
    """Yields a draft to write, which becomes `path` if the block succeeds and no other file is lost by that.

    A file in the way is refused after the block, unless it has the draft's bytes; `check_replaceable` tells sooner.
    Only a `reproducible` output can be replaced later. A `durable` one is on the disk when the block ends.
    """
    if is_stream(path):
        with _sending_to(path) as draft:
            yield draft
        return
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on overlong names)
        check_replaceable(path)
    must_rescue = not reproducible and is_replaceable(path)
    target = _behind_links(path)
    with replacing(target, durable=durable, shown=path) as draft:
        yield draft
        digest = _digest(draft)
        if (obstacle := _obstacle(path)) and not (target.is_file() and _digest(target) == digest):
            if must_rescue:
                rescued = draft.rename(target.with_stem(f"{target.stem}-{digest[:8]}"))
                raise DusknetError(f"{path}: another file took this name meanwhile, so the output is in {rescued}")
            raise DusknetError(f"{path}: {obstacle}")
        with suppress(OSError):  # a new file has no permissions to inherit, and neither has one on a FAT disk
            shutil.copymode(target, draft)
        if reproducible:
            manifest_of(target).add(target.name, digest)


def is_replaceable(path: Path) -> bool:
    """Whether `path` is free, empty, a device or pipe, or dusknet's own unchanged and reproducible output."""
    return _obstacle(path) is None


def check_replaceable(path: Path) -> None:
    """Refuses, before long work, a path that `writing` would refuse after it."""
    if obstacle := _obstacle(path):
        raise DusknetError(f"{path}: {obstacle}")


def record(path: Path) -> None:
    """Enters a file that was written in place into the manifest, so that a later run may replace it."""
    if not is_stream(path):
        target = _behind_links(path)
        with naming(path):
            manifest_of(target).add(target.name, _digest(target))


def _obstacle(path: Path) -> str | None:
    """Why the file at `path` must stay, if it must."""
    if is_stream(path):
        return None
    target = _behind_links(path)
    try:
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):
            return f"this is {'a folder' if target.is_dir() else 'not a file'}; give the name of a file"
        if not status.st_mode & stat.S_IWUSR:
            return "this file is read-only; choose another name"
        if status.st_size and not manifest_of(target).has(target.name, _digest(target)):
            return "this file exists and is not an unchanged output of dusknet; choose another name, or delete it"
    except FileNotFoundError:
        pass
    except OSError as error:
        return f"cannot write it: {error.strerror}"
    return None


def _behind_links(path: Path) -> Path:
    """The file that a symbolic link leads to. That file is replaced, and the link stays."""
    return Path(os.path.realpath(path))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _standard_stream(path: Path) -> int | None:
    """The descriptor of standard output or error, if `path` names it: /dev/stdout may be redirected to a file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if (status := path.stat()).st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


def is_stream(path: Path) -> bool:
    """Whether `path` is a device or a pipe, which is written to and never replaced."""
    with suppress(OSError):
        return path.is_char_device() or path.is_fifo() or _standard_stream(path) is not None
    return False


@contextmanager
def _sending_to(stream: Path) -> Iterator[Path]:
    """Yields a temporary file, in which a writer can seek, and then copies it to `stream`."""
    import tempfile

    with naming(stream, "write"), tempfile.TemporaryDirectory() as folder:
        yield (draft := Path(folder, stream.name))
        if descriptor := _standard_stream(stream):
            sys.stdout.flush()
        with draft.open("rb") as source, open(os.dup(descriptor) if descriptor else stream, "wb") as sink:  # noqa: PTH123
            shutil.copyfileobj(source, sink)
