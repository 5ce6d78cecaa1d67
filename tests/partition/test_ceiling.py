"""The default memory ceiling follows the limit of the server's cgroup."""

import psutil
import pytest

from space.partition import ceiling
from space.server.launch.supervisor import PROCESS_BYTES
from space.wire.limits import MEMORY_CEILING_FRACTION, MIB
from space_client import connect

MACHINE = psutil.virtual_memory().total
UNLIMITED_V1 = 9223372036854771712
V1 = "5:cpu,cpuacct:/other\n4:memory:/pods/one\n0::/\n"
V2 = "0::/pods/one\n"


@pytest.mark.parametrize(
    ("groups", "kind", "root", "files", "limit"),
    [
        (V2, "cgroup2", "/", {"pods/one/memory.max": 200 * MIB, "pods/memory.max": "max"}, 200 * MIB),
        (V2, "cgroup2", "/", {"pods/one/memory.max": "max", "pods/memory.max": 300 * MIB}, 300 * MIB),
        (V2, "cgroup2", "/", {"pods/one/memory.max": 200 * MIB, "pods/one/memory.high": 150 * MIB}, 150 * MIB),
        (V2, "cgroup2", "/", {"pods/one/memory.max": "max", "pods/two/memory.max": MIB}, MACHINE),
        ("0::/\n", "cgroup2", "/", {"memory.max": 200 * MIB}, 200 * MIB),
        (V1, "cgroup", "/", {"pods/one/memory.limit_in_bytes": 200 * MIB}, 200 * MIB),
        (V1, "cgroup", "/pods/one", {"memory.limit_in_bytes": 200 * MIB}, 200 * MIB),
        (V1, "cgroup", "/", {"pods/one/memory.limit_in_bytes": UNLIMITED_V1}, MACHINE),
        (V1, "cgroup", "/elsewhere", {"memory.limit_in_bytes": MIB}, MACHINE),
    ],
    ids=["v2", "parent", "high", "sibling", "v2 container", "v1", "v1 container", "v1 unlimited", "another's"],
)
def test_the_lowest_limit_above_the_process_counts(tmp_path, monkeypatch, groups, kind, root, files, limit):
    mount = tmp_path / "control groups"
    for name, content in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(f"{content}\n")
    (tmp_path / "cgroup").write_text(groups)
    (tmp_path / "mountinfo").write_text(
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        + f"30 22 0:26 {root} {tmp_path}/control\\040groups rw,nosuid shared:4 - {kind} cgroup rw,memory\n"
    )
    monkeypatch.setattr(ceiling, "PROCESS", tmp_path)
    assert ceiling.default_ceiling() == int(limit * MEMORY_CEILING_FRACTION)
    assert ceiling.default_ceiling(50 * MIB) == int((limit - 50 * MIB) * MEMORY_CEILING_FRACTION)
    assert ceiling.default_ceiling(2 * limit) == int(limit // 2 * MEMORY_CEILING_FRACTION)


def test_a_space_has_that_ceiling(monkeypatch):
    monkeypatch.setattr(ceiling, "_cgroup_limits", lambda: [500 * MIB])
    with connect("memory:") as space:
        assert space.stats()["memory_ceiling"] == 300 * MIB


def test_partitions_share_it_after_what_their_processes_need(start_server):
    with connect(start_server("--partitions", 2, data=None).address) as space:
        assert space.stats()["memory_ceiling"] == ceiling.default_ceiling(2 * PROCESS_BYTES) // 2 * 2


def test_a_system_without_cgroups_has_the_machines_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(ceiling, "PROCESS", tmp_path)
    assert ceiling.default_ceiling() == int(MACHINE * MEMORY_CEILING_FRACTION)
