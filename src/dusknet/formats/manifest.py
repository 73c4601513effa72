"""The hidden file in which a folder lists the outputs that dusknet wrote there and can make again."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote

from dusknet.utils.lru import LruCache

NAME = ".dusknet-outputs"
_ENTRY = re.compile(rb"([0-9a-f]{64})  (\S+)\n")
_PRUNE_FROM_BYTES = 16384
_PENDING_ENTRIES = 32
"""How many of the newest entries outlive a pruning, because their drafts may not be in place yet."""
_LOCK = threading.Lock()


@dataclass
class Manifest:
    """A folder's append-only list of outputs: on each line a digest, two spaces and a percent-encoded name."""

    path: Path
    _entries: set[tuple[str, str]] = field(default_factory=set)
    _version: tuple[int, int] | None = None
    """The size and time that the file had when `_entries` last held all of it."""

    def has(self, name: str, digest: str) -> bool:
        entry = name.casefold(), digest  # many file systems take two cases for one name
        if entry not in self._entries:
            with suppress(OSError), self._locked("rb") as file:
                if self._version != _version_of(file):
                    self._entries = {(name.casefold(), digest) for name, digest in _parse(file)}
                    self._version = _version_of(file)
        return entry in self._entries

    def add(self, name: str, digest: str) -> None:
        with suppress(OSError), self._locked("a+b") as file:  # an output is worth having without its entry
            before = _version_of(file)
            file.write(_line(name, digest))
            size = file.tell()
            # Pruning only as the size passes a power of two keeps the total work linear.
            if size >= _PRUNE_FROM_BYTES and size.bit_length() > before[0].bit_length():
                self._prune(file)
            elif self._version == before:
                self._entries.add((name.casefold(), digest))
                self._version = _version_of(file)

    def _prune(self, file: IO[bytes]) -> None:
        """Drops the entries of replaced and deleted files, if that halves the manifest."""
        entries = _parse(file)
        present = {name.casefold() for name in os.listdir(self.path.parent)}  # noqa: PTH208
        latest = dict(entries[:-_PENDING_ENTRIES])
        kept = [entry for entry in latest.items() if entry[0].casefold() in present] + entries[-_PENDING_ENTRIES:]
        if 2 * len(kept) <= len(entries):
            file.truncate(0)
            file.write(b"".join(_line(*entry) for entry in kept))

    @contextmanager
    def _locked(self, mode: str) -> Iterator[IO[bytes]]:
        """The open manifest, which other threads wait for, and other processes too where there is flock."""
        if self.path.is_symlink():
            raise OSError("a manifest is never a link")
        with _LOCK, self.path.open(mode, buffering=0) as file:
            if sys.platform != "win32":
                import fcntl

                with suppress(OSError):  # some network file systems have no locks
                    fcntl.flock(file, fcntl.LOCK_EX)
            yield file


_manifests: LruCache[Path, Manifest] = LruCache(64)


def manifest_of(output: Path) -> Manifest:
    """The manifest of the folder that `output` is in."""
    return _manifests.get(output.parent, lambda: Manifest(output.with_name(NAME)))


def _version_of(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _line(name: str, digest: str) -> bytes:
    return f"{digest}  {quote(os.fsencode(name))}\n".encode()


def _parse(file: IO[bytes]) -> list[tuple[str, str]]:
    """The name and digest of each entry. A line that a full disk cut short is passed over."""
    file.seek(0)
    return [(unquote(name, errors="surrogateescape"), digest.decode()) for digest, name in _ENTRY.findall(file.read())]
