"""Throughput, and the server's CPU for each entry, with 2 and 4 partitions and on three nodes, beside 1 partition.

Each entry is written and then taken, by a client that stays connected. The CPU is that of the router and all partitions
together. On three nodes it includes their nats-servers, and the three share this machine's cores and its disk.

Every partition commits for itself, so 64 tasks share each commit among fewer calls as partitions are added. With 64
tasks for each partition, the load grows with the space.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import psutil

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import cpu_seconds, space_address, space_server
from benchmarks.workload import BATCH, MOST_URGENT, Job, batches, check_all_came_back, make_jobs
from space_client import Space, aio, connect, entry
from tests.support import nats
from tests.support.three_nodes import Cluster

TASKS = 64
TENANTS = 8
MOST_URGENT_OF_TENANT = f"tenant = ? AND {MOST_URGENT}"

Served = tuple[str, int, list[psutil.Process]]
"""The address, the number of partitions, and the server's processes."""
Work = Callable[[list[Any]], list[Any]]
TaskWork = Callable[[aio.Space, list[Any]], Coroutine[Any, Any, list[Any]]]


@entry(id="id", routing="tenant", ordered=["priority"])
class TenantJob(msgspec.Struct, gc=False):
    """A job whose tenant picks its partition."""

    id: int
    priority: int
    created: int
    payload: str
    tenant: int


def tenant_jobs(run: int, count: int) -> list[TenantJob]:
    """The tenants take turns, each with `run` jobs in a row."""
    return [TenantJob(*msgspec.structs.astuple(job), job.id // run % TENANTS) for job in make_jobs(count)]


def in_batches(space: Space, jobs: list[Job]) -> list[Job]:
    for batch in batches(jobs):
        space.write_many(batch)
    return [job for _ in batches(jobs) for job in space.take_many(Job, MOST_URGENT, limit=BATCH)]


def in_batches_by_tenant(space: Space, jobs: list[TenantJob]) -> list[TenantJob]:
    for batch in batches(jobs):
        space.write_many(batch)
    tenants = [batch[0].tenant for batch in batches(jobs)]
    return [job for tenant in tenants for job in space.take_many(TenantJob, MOST_URGENT_OF_TENANT, tenant, limit=BATCH)]


async def by_priority(space: aio.Space, jobs: list[Job]) -> list[Job | None]:
    return [await space.take(Job, MOST_URGENT, timeout=None) for _ in jobs]


async def by_id(space: aio.Space, jobs: list[Job]) -> list[Job | None]:
    return [await space.take(Job, "id = ?", job.id) for job in jobs]


async def by_tenant(space: aio.Space, jobs: list[TenantJob]) -> list[TenantJob | None]:
    return [await space.take(TenantJob, MOST_URGENT_OF_TENANT, job.tenant, timeout=None) for job in jobs]


async def claimed_by_tenant(space: aio.Space, jobs: list[TenantJob]) -> list[TenantJob]:
    finished = []
    for job in jobs:
        claim = await space.claim(TenantJob, MOST_URGENT_OF_TENANT, job.tenant, timeout=None)
        assert claim is not None
        await claim.done()
        finished.append(claim.entry)
    return finished


@contextmanager
def one_caller(work: Callable[[Space, list[Any]], list[Any]], address: str, _partitions: int) -> Iterator[Work]:
    with connect(address) as space:
        yield partial(work, space)


@contextmanager
def many_tasks(take: TaskWork, address: str, partitions: int, scaled: bool = False) -> Iterator[Work]:
    """Each task writes its share one by one, and then takes as many."""

    async def task(share: list[Any]) -> list[Any]:
        for job in share:
            await space.write(job)
        return await take(space, share)

    async def work(jobs: list[Any]) -> list[Any]:
        shares = await asyncio.gather(*(task(jobs[number::tasks]) for number in range(tasks)))
        return [job for share in shares for job in share if job is not None]

    tasks = TASKS * partitions if scaled else TASKS
    with asyncio.Runner() as runner:
        space = runner.run(aio.connect(address).__aenter__())
        try:
            yield lambda jobs: runner.run(work(jobs))
        finally:
            runner.run(space.close())


@contextmanager
def one_machine(partitions: int, folder: Path) -> Iterator[Served]:
    with space_server(folder, "commit", "--partitions", str(partitions)) as server:
        parent = psutil.Process(server.pid)
        yield space_address(server, "socket"), partitions, [parent, *parent.children()]


@contextmanager
def three_nodes(folder: Path) -> Iterator[Served]:
    nats.provide()
    with Cluster(folder, "--log-level", "warning") as cluster:
        yield cluster.address, len(cluster.nodes), [process for node in cluster.nodes for process in node.family()]


@contextmanager
def served(layout: Callable[[Path], Any], workload: str, setting: Setting) -> Iterator[Measure]:
    def measure() -> dict[str, float]:
        used, started = cpu_seconds(processes), time.perf_counter()
        taken = work(jobs)
        seconds, used = time.perf_counter() - started, cpu_seconds(processes) - used
        check_all_came_back(jobs, taken)
        return {"throughput": len(jobs) / seconds, "server CPU": used / len(jobs) * 1e6}

    client, make, entries = WORKLOADS[workload]
    jobs = make(setting.scaled(entries))
    with layout(setting.folder) as (address, partitions, processes), client(address, partitions) as work:
        yield measure


WORKLOADS: dict[str, tuple[Callable[[str, int], Any], Callable[[int], list[Any]], int]] = {
    f"batches of {BATCH}, by priority": (partial(one_caller, in_batches), make_jobs, 50_000),
    f"{TASKS} tasks, by priority": (partial(many_tasks, by_priority), make_jobs, 10_000),
    f"{TASKS} tasks a partition, by priority": (partial(many_tasks, by_priority, scaled=True), make_jobs, 10_000),
    # In the rest, each call shows its partition.
    f"{TASKS} tasks, by id": (partial(many_tasks, by_id), make_jobs, 5_000),
    f"{TASKS} tasks a partition, by id": (partial(many_tasks, by_id, scaled=True), make_jobs, 10_000),
    f"batches of {BATCH}, by tenant": (partial(one_caller, in_batches_by_tenant), partial(tenant_jobs, BATCH), 48_000),
    f"{TASKS} tasks, by tenant": (partial(many_tasks, by_tenant), partial(tenant_jobs, 1), 10_000),
    f"{TASKS} tasks, claims by tenant": (partial(many_tasks, claimed_by_tenant), partial(tenant_jobs, 1), 5_000),
}

LAYOUTS = {"2 partitions": partial(one_machine, 2), "4 partitions": partial(one_machine, 4), "3 nodes": three_nodes}


def rows(label: str, workload: str) -> Iterator[Comparison]:
    """Both figures come from the same runs."""
    sides = partial(served, LAYOUTS[label], workload), partial(served, partial(one_machine, 1), workload)
    for figure, unit in (("throughput", "entries/s"), ("server CPU", "us/entry")):
        name = f"{label}, {figure}: {workload}"
        yield Comparison(name, "1 partition", unit, *sides, lower_is_better=figure == "server CPU", figure=figure)


COMPARISONS = [row for workload in WORKLOADS for label in LAYOUTS for row in rows(label, workload)]
