"""Holding 1,000,000 entries, beside a Redis sorted set: the server's memory, and its time to restart after kill -9."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from msgspec import msgpack

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import RedisServer, fastest_redis_client, space_address, space_server
from benchmarks.workload import MOST_URGENT, PRIORITIES, batches, make_jobs
from space_client import connect

ENTRIES = 1_000_000


class Ours:
    """A spacegrid server that can be filled with jobs and counted."""

    def __init__(self, folder: Path) -> None:
        self.server = space_server(folder)

    def fill(self, jobs: list[Any]) -> None:
        with connect(space_address(self.server, "socket")) as space:
            for batch in batches(jobs):
                space.write_many(batch)

    def count(self, jobs: list[Any]) -> int:
        """Also reads the most urgent entry, so that an index which is built on first use is paid for."""
        with connect(space_address(self.server, "socket")) as space:
            space.read(type(jobs[0]), MOST_URGENT)
            return space.count(type(jobs[0]))


class Theirs:
    """A Redis sorted set that can be filled with jobs and counted."""

    def __init__(self, folder: Path) -> None:
        self.server = RedisServer(folder)

    def fill(self, jobs: list[Any]) -> None:
        with fastest_redis_client(self.server.options()) as client:
            for batch in batches(jobs):
                client.zadd("jobs", {msgpack.encode(job): job.priority for job in batch})
            while client.info("persistence")["aof_rewrite_in_progress"]:
                time.sleep(0.05)

    def count(self, jobs: list[Any]) -> int:
        with fastest_redis_client(self.server.options()) as client:
            client.zrange("jobs", 0, 0)
            return int(client.zcard("jobs"))


def check_all_there(store: Ours | Theirs, jobs: list[Any]) -> None:
    if (count := store.count(jobs)) != len(jobs):
        raise AssertionError(f"{count} entries are stored, of the {len(jobs)} written")


@contextmanager
def holding(kind: type[Ours | Theirs], priorities: str, setting: Setting) -> Iterator[Measure]:
    jobs = make_jobs(setting.scaled(ENTRIES), priorities)

    def fill_and_restart() -> dict[str, float]:
        with tempfile.TemporaryDirectory(dir=setting.folder) as folder, (store := kind(Path(folder))).server:
            process = psutil.Process(store.server.pid)
            empty = process.memory_info().rss
            store.fill(jobs)
            check_all_there(store, jobs)
            grown = process.memory_info().rss - empty
            store.server.kill()
            started = time.perf_counter()
            store.server.start()
            check_all_there(store, jobs)
            return {"memory": grown / len(jobs), "restart": time.perf_counter() - started}

    yield fill_and_restart


SIDES = {kind: (partial(holding, Ours, kind), partial(holding, Theirs, kind)) for kind in PRIORITIES}
COMPARISONS = [
    Comparison(
        f"{figure} with {ENTRIES:,} entries, {PRIORITIES[priorities]}",
        "Redis sorted set",
        unit,
        *SIDES[priorities],
        target,
        lower_is_better=True,
        figure=figure,
        warm_up=False,
    )
    for priorities in PRIORITIES
    for figure, unit, target in [("memory", "resident B/entry", 2.5), ("restart", "s", 2)]
]
