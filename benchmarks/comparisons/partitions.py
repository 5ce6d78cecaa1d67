"""Throughput, and the server's CPU for each entry, with 2 and 4 partitions and on three nodes, beside 1 partition.

Each entry is written and then taken. The CPU is that of the router and all partitions together. On three
nodes it includes their nats-servers, and the three share this machine's cores and its disk.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import space_address, space_server
from benchmarks.workload import BATCH, MOST_URGENT, Job, batches, check_all_came_back, make_jobs
from space_client import aio, connect
from tests.cluster.three_nodes import Cluster
from tests.support import nats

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
def one_machine(partitions: int, folder: Path) -> Iterator[tuple[str, list[psutil.Process]]]:
    with space_server(folder, "commit", "--partitions", str(partitions)) as server:
        yield space_address(server, "socket"), [psutil.Process(server.pid), *psutil.Process(server.pid).children()]


@contextmanager
def three_nodes(folder: Path) -> Iterator[tuple[str, list[psutil.Process]]]:
    nats.provide()
    with Cluster(folder, "--log-level", "warning") as cluster:
        yield cluster.address, [process for node in cluster.nodes for process in node.family()]


@contextmanager
def served(layout: Callable[[Path], Any], work: Work, entries: int, cpu: bool, setting: Setting) -> Iterator[Measure]:
    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    def measure() -> float:
        used, started = cpu_seconds(), time.perf_counter()
        taken = work(address, jobs)
        seconds, used = time.perf_counter() - started, cpu_seconds() - used
        check_all_came_back(jobs, taken)
        return max(used, TICK_SECONDS) / len(jobs) * 1e6 if cpu else len(jobs) / seconds

    jobs = make_jobs(setting.scaled(entries))
    with layout(setting.folder) as (address, processes):
        yield measure


WORKLOADS: dict[str, tuple[Work, int]] = {
    f"batches of {BATCH}, by priority": (in_batches, 50_000),
    f"{TASKS} tasks, by priority": (partial(one_by_one, False), 10_000),
    f"{TASKS} tasks, by id": (partial(one_by_one, True), 5_000),
}

LAYOUTS = {"2 partitions": partial(one_machine, 2), "4 partitions": partial(one_machine, 4), "3 nodes": three_nodes}

COMPARISONS = [
    Comparison(
        f"{label}, {'server CPU' if cpu else 'throughput'}: {name}",
        "1 partition",
        "us/entry" if cpu else "entries/s",
        partial(served, layout, work, entries, cpu),
        partial(served, partial(one_machine, 1), work, entries, cpu),
        lower_is_better=cpu,
    )
    for name, (work, entries) in WORKLOADS.items()
    for cpu in (False, True)
    for label, layout in LAYOUTS.items()
]
