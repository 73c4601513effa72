"""How many processor cores this process can keep busy."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")
_CGROUP = Path("/sys/fs/cgroup")


def default_threads() -> int:
    """The least of physical cores, the cores that this process may use, and its container's quota."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    count = len(allowed)
    with suppress(OSError):
        count = len({(_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in allowed})
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                count = min(count, math.ceil(quota / period))
    return count
