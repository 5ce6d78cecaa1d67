"""Entries that have passed through leave nothing behind, on disk or in memory."""

from dataclasses import dataclass

import psutil
import pytest

from space.wire.limits import MIB
from space_client import connect, entry
from tests.support import eventually

BATCH = 1000
BACKLOG = 2 * BATCH
SLACK_BYTES = 24 * MIB
"""The journal is cut every 8 MiB, and SQLite and the allocator keep some room."""


@entry(id="id", ordered=["priority"])
@dataclass
class Job:
    id: int
    priority: int
    payload: bytes


def footprint(server):
    disk = sum(file.stat().st_size for file in server.data.iterdir())
    return disk, psutil.Process(server.pid).memory_info().rss


@pytest.mark.parametrize(
    ("entries", "payload_bytes"), [(150_000, 600), pytest.param(10_000_000, 100, marks=pytest.mark.soak)]
)
def test_a_small_queue_stays_small(server, entries, payload_bytes):
    with connect(server.address) as space:
        urgent = space.snapshot(Job, "ORDER BY priority")
        samples, taken = [footprint(server)], 0
        for start in range(0, entries, BATCH):
            space.write_many([Job(id, id // 7, bytes(payload_bytes)) for id in range(start, start + BATCH)])
            if start >= BACKLOG:
                taken += len(space.take_many(urgent, limit=BATCH))
            if start % (10 * BATCH) == 0:
                samples.append(footprint(server))
        assert taken + len(space.take_many(urgent)) == entries
        eventually(lambda: all(now < first + SLACK_BYTES for now, first in zip(footprint(server), samples[0])))
        samples.append(footprint(server))
    for name, sizes in zip(("disk", "memory"), zip(*samples)):
        print(f"{name}: {sizes[0] / MIB:.1f} MiB at first, {max(sizes) / MIB:.1f} at most, {sizes[-1] / MIB:.1f} after")
        assert max(sizes) < sizes[0] + 2 * SLACK_BYTES
