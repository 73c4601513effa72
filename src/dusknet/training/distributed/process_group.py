"""The processes that train one network together. Rank 0, the leader, alone reads and writes the run's files."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist

from dusknet.engines.torch.engine import usable_device
from dusknet.errors import DusknetError, warn

T = TypeVar("T")


class RankLostError(DusknetError):
    """A collective failed because another rank has died or cannot be reached."""

    def __str__(self) -> str:
        cause = f" ({str(self.__cause__).splitlines()[0][:200]})" if self.__cause__ else ""
        return f"another process of this run has ended, or cannot be reached{cause}; go on with --resume"


class ProcessGroup(NamedTuple):
    """This process's rank among `size` ranks, and the collectives between them. The default is a group of one."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    """`local_rank` and `local_size` count only the processes of this machine."""
    store_file: Path | None = None
    """The rendezvous file of spawned ranks. Launched ranks use their launcher's address."""

    @classmethod
    def launched(cls) -> "ProcessGroup":
        """The group that torchrun's environment variables describe."""
        names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
        return cls(*(int(os.environ.get(name, alone)) for name, alone in zip(names, cls(), strict=False)))  # type: ignore[arg-type]

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def shard(self, count: int, unit: int = 1) -> range:
        """This rank's part of `count` items, which is cut only at multiples of `unit`."""
        units = -(-count // unit)
        return range(*(min(count, units * rank // self.size * unit) for rank in (self.rank, self.rank + 1)))

    def join(self, device: torch.device) -> None:
        """Waits for the other ranks, and connects to them."""
        if self.size == 1:
            return
        if self.store_file and os.name == "posix":  # spawned ranks listen on the loopback interface only
            for library in ("GLOO", "NCCL"):
                os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        backend = "nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo"
        with _communicating():
            # PyTorch does not decode a file:// address, so one would break on a space in the path.
            store = dist.FileStore(str(self.store_file), self.size) if self.store_file else None  # type: ignore[attr-defined]
            dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size)

    def leave(self) -> None:
        if self.size > 1 and dist.is_initialized():
            dist.destroy_process_group()

    def all_reduce(self, tensors: Sequence[torch.Tensor]) -> None:
        """Replaces each tensor by its sum over the ranks, with one collective for all of them."""
        message = torch.cat([tensor.reshape(-1) for tensor in tensors])
        with _communicating():
            dist.all_reduce(message)
        for tensor, total in zip(tensors, torch.split(message, [tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))

    def all_gather(self, work: Callable[[], T]) -> list[T]:
        """Runs `work` and returns every rank's result, in order. One rank's DusknetError is raised on all."""
        value: T | DusknetError
        try:
            value = work()
        except DusknetError as error:
            value = error
        values = [value] * self.size
        if self.size > 1:
            with _communicating():
                dist.all_gather_object(values, value)
        for value in values:
            if isinstance(value, DusknetError):
                raise value
        return cast(list[T], values)

    def broadcast(self, value: T) -> T:
        """Returns the leader's `value` on every rank."""
        values = [value]
        if self.size > 1:
            with _communicating():
                dist.broadcast_object_list(values)
        return values[0]


def assign_device(named: str | None, group: ProcessGroup) -> tuple[ProcessGroup, torch.device]:
    """The group, with a rank for each named device unless a launcher has made it, and this rank's device."""
    names = [name.strip() for name in (named or _default_device(group)).split(",")]
    if group.size == 1:
        group = ProcessGroup(size=len(names), local_size=len(names))
    elif names == ["cuda"]:
        names = [f"cuda:{group.local_rank}"]
    if len(names) not in (1, group.local_size):
        raise DusknetError(f"{len(names)} devices for {group.local_size} processes; name one for each")
    device = list(map(usable_device, names))[group.local_rank % len(names)]
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    return group, device


def _default_device(group: ProcessGroup) -> str:
    """The GPU if there is one. A single process takes the CPU where PyTorch cannot use that GPU."""
    if not torch.cuda.is_available():
        return "cpu"
    try:
        return str(usable_device("cuda")) if group.size == 1 else "cuda"
    except DusknetError as error:
        warn(f"training on the CPU, because {error}")
        return "cpu"


@contextmanager
def _communicating() -> Iterator[None]:
    """Turns torch.distributed's errors into RankLostError."""
    try:
        yield
    except RuntimeError as error:
        raise RankLostError from error
