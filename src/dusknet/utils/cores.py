"""How many processor cores this process can keep busy."""

import math
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_CPUS = Path("/sys/devices/system/cpu")
_PROCESS = Path("/proc/self")
_QUOTA_FILES = {"cgroup2": ["cpu.max"], "cgroup": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


def default_threads() -> int:
    """The least of the physical cores that this process may use, and the CPU quotas of its cgroups."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    return min([_physical_cores(allowed), *_cgroup_quotas()])


def _physical_cores(allowed: Collection[int]) -> int:
    """The cores behind some logical processors. Two threads on one core share its vector units, and gain nothing."""
    with suppress(OSError):
        return len({(_CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in allowed})
    with suppress(ImportError):  # psutil is a dependency only on Windows and macOS
        import psutil  # type: ignore[import-untyped, import-not-found, unused-ignore]

        return min(len(allowed), int(psutil.cpu_count(logical=False) or len(allowed)))
    return len(allowed)


def _cgroup_quotas() -> Iterator[int]:
    """The quota, in whole cores, of each cgroup that holds this process, at any level of nesting."""
    with suppress(OSError, ValueError):
        for folder, names in _cgroup_folders():
            with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
                quota, period = (int(word) for name in names for word in (folder / name).read_text().split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroup_folders() -> Iterator[tuple[Path, list[str]]]:
    """The folders of this process's CPU cgroups and of their ancestors, each with the names of its quota files."""
    own = {}
    for line in (_PROCESS / "cgroup").read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (_PROCESS / "mountinfo").read_text(errors="replace").splitlines():
        mount, _, file_system = line.partition(" - ")
        if (kind := file_system.partition(" ")[0]) in own:
            root, mount_point = mount.split()[3:5]  # a container sees only the subtree at `root`
            inner = own[kind].relative_to(root) if own[kind].is_relative_to(root) else PurePosixPath()
            for level in (inner, *inner.parents):
                yield Path(mount_point, level), _QUOTA_FILES[kind]
