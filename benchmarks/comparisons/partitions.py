"""Throughput, and the server's CPU for each entry, with 2 and 4 partitions beside 1.

Each entry is written and then taken. The CPU is that of the router and all partitions together.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import psutil

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import space_address, space_server
from benchmarks.workload import BATCH, MOST_URGENT, Job, batches, check_all_came_back, make_jobs
from space_client import aio, connect

TASKS = 64
TICK_SECONDS = 0.01
"""The least CPU time that the kernel reports."""
Work = Callable[[str, list[Any]], list[Job]]


def in_batches(address: str, jobs: list[Any]) -> list[Job]:
    with connect(address) as space:
        for batch in batches(jobs):
            space.write_many(batch)
        return [job for _ in batches(jobs) for job in space.take_many(Job, MOST_URGENT, limit=BATCH)]


def one_by_one(by_id: bool, address: str, jobs: list[Any]) -> list[Job]:
    async def work(space: aio.Space, share: list[Job]) -> list[Job | None]:
        for job in share:
            await space.write(job)
        if by_id:
            return [await space.take(Job, "id = ?", job.id) for job in share]
        return [await space.take(Job, MOST_URGENT, timeout=None) for _ in share]

    async def main() -> list[Job]:
        async with aio.connect(address) as space:
            shares = await asyncio.gather(*(work(space, jobs[task::TASKS]) for task in range(TASKS)))
        return [job for share in shares for job in share if job is not None]

    return asyncio.run(main())


@contextmanager
def served(partitions: int, work: Work, entries: int, cpu: bool, setting: Setting) -> Iterator[Measure]:
    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def measure() -> float:
        used, started = cpu_seconds(), time.perf_counter()
        taken = work(space_address(server, "socket"), jobs)
        seconds, used = time.perf_counter() - started, cpu_seconds() - used
        check_all_came_back(jobs, taken)
        return max(used, TICK_SECONDS) / len(jobs) * 1e6 if cpu else len(jobs) / seconds

    jobs = make_jobs(setting.scaled(entries))
    with space_server(setting.folder, "commit", "--partitions", str(partitions)) as server:
        processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children()]
        yield measure


WORKLOADS: dict[str, tuple[Work, int]] = {
    f"batches of {BATCH}, by priority": (in_batches, 50_000),
    f"{TASKS} tasks, by priority": (partial(one_by_one, False), 10_000),
    f"{TASKS} tasks, by id": (partial(one_by_one, True), 5_000),
}

COMPARISONS = [
    Comparison(
        f"{partitions} partitions, {'server CPU' if cpu else 'throughput'}: {name}",
        "1 partition",
        "us/entry" if cpu else "entries/s",
        partial(served, partitions, work, entries, cpu),
        partial(served, 1, work, entries, cpu),
        lower_is_better=cpu,
    )
    for name, (work, entries) in WORKLOADS.items()
    for cpu in (False, True)
    for partitions in (2, 4)
]
