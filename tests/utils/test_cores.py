import os
import sys
from types import SimpleNamespace

import pytest

from dusknet.utils import cores

V2 = ("0::/pod/box", "/ {} rw - cgroup2 cgroup2 rw")
V1 = ("5:memory:/other\n4:cpu,cpuacct:/pod/box", "/ {} rw shared:9 - cgroup cgroup rw,cpu,cpuacct")
V1_IN_A_CONTAINER = (V1[0], "/pod {} ro - cgroup cgroup rw,cpu,cpuacct")


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": str(quota), f"{folder}/cpu.cfs_period_us": "100000"}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Eight logical processors that the process may use, described by the files given."""
    monkeypatch.setattr(cores, "_CPUS", tmp_path)
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("version", "quotas", "expected"),
    [
        (V2, {}, 4),
        (V2, {"pod/box/cpu.max": "max 100000"}, 4),
        (V2, {"cpu.max": "150000 100000"}, 2),
        (V2, {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "max 100000", "other/cpu.max": "1 100000"}, 2),
        (V2, {"pod/cpu.max": "300000 100000", "pod/box/cpu.max": "50000 100000"}, 1),
        (V1, v1_quota(".", -1), 4),
        (V1, v1_quota("pod", 300000) | v1_quota("pod/box", -1) | v1_quota("other", 1), 3),
        (V1_IN_A_CONTAINER, v1_quota(".", 300000), 3),
        (V1_IN_A_CONTAINER, v1_quota(".", 300000) | v1_quota("box", 50000), 1),
    ],
)
def test_default_threads_are_the_least_of_cores_affinity_and_quotas(machine, tmp_path, version, quotas, expected):
    machine({f"cpu{cpu}/topology/thread_siblings_list": f"{cpu // 2 * 2}-{cpu | 1}" for cpu in range(16)})
    machine({"cgroup": version[0], "mountinfo": "1 0 8:1 / / rw - ext4 a rw\n2 1 0:2 " + version[1].format(tmp_path)})
    machine(quotas)
    assert cores.default_threads() == expected


@pytest.mark.parametrize(("physical", "expected"), [(4, 4), (None, 8), (32, 8)])
def test_physical_cores_outside_linux(machine, monkeypatch, physical, expected):
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(cpu_count=lambda logical: 64 if logical else physical))
    assert cores.default_threads() == expected
