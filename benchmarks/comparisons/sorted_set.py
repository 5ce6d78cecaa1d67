"""Write then take, beside a Redis sorted set: lone blocking calls, 64 asyncio tasks, and batches of 1,000.

A run writes all its entries and then takes them all, most urgent first. The figure counts an entry once for both.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from itertools import product
from typing import Any

import redis
import redis.asyncio
import uvloop
from msgspec import msgpack

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import SYNCS, TRANSPORTS, RedisServer, space_address, space_server
from benchmarks.workload import BATCH, MOST_URGENT, PRIORITIES, batches, check_all_came_back, make_jobs
from space_client import aio, connect

TASKS = 64
STYLES = {"lone": "lone calls", "tasks": f"{TASKS} asyncio tasks", "batches": f"batches of {BATCH:,}"}
ENTRIES = {"lone": 2_000, "tasks": 10_000, "batches": 100_000}
TARGETS = {("lone", "socket"): 1.2, ("tasks", "socket"): 5, ("tasks", "tcp"): 3}
TARGETS |= {("batches", "socket"): 2, ("batches", "tcp"): 1.5}

encode = msgpack.Encoder().encode


def rate(jobs: list[Any], work: Callable[[], list[Any]]) -> float:
    started = time.perf_counter()
    taken = work()
    seconds = time.perf_counter() - started
    check_all_came_back(jobs, taken)
    return len(jobs) / seconds


async def in_tasks(jobs: list[Any], write: Callable[..., Any], take: Callable[..., Any]) -> list[Any]:
    """Each task is given its number and its share of the jobs."""
    shares = [jobs[task::TASKS] for task in range(TASKS)]
    await asyncio.gather(*map(write, range(TASKS), shares))
    return [job for taken in await asyncio.gather(*map(take, range(TASKS), shares)) for job in taken]


@contextmanager
def event_loop() -> Iterator[tuple[asyncio.Runner, AsyncExitStack]]:
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        resources = AsyncExitStack()
        try:
            yield runner, resources
        finally:
            runner.run(resources.aclose())


@contextmanager
def our_blocking_calls(address: str, jobs: list[Any], style: str) -> Iterator[Callable[[], list[Any]]]:
    with connect(address) as space:
        query = space.snapshot(type(jobs[0]), MOST_URGENT)

        def lone() -> list[Any]:
            for job in jobs:
                space.write(job)
            return [space.take(query) for _ in jobs]

        def batched() -> list[Any]:
            for batch in batches(jobs):
                space.write_many(batch)
            return [job for _ in batches(jobs) for job in space.take_many(query, limit=BATCH)]

        yield lone if style == "lone" else batched


@contextmanager
def their_blocking_calls(options: dict[str, Any], jobs: list[Any], style: str) -> Iterator[Callable[[], list[Any]]]:
    decode = msgpack.Decoder(type(jobs[0])).decode
    client: Any = redis.Redis(**options)

    def lone() -> list[Any]:
        for job in jobs:
            client.zadd("jobs", {encode(job): job.priority})
        return [decode(client.zpopmin("jobs")[0][0]) for _ in jobs]

    def batched() -> list[Any]:
        for batch in batches(jobs):
            client.zadd("jobs", {encode(job): job.priority for job in batch})
        return [decode(member) for _ in batches(jobs) for member, _ in client.zpopmin("jobs", BATCH)]

    with client:
        yield lone if style == "lone" else batched


@contextmanager
def our_tasks(address: str, jobs: list[Any], _style: str) -> Iterator[Callable[[], list[Any]]]:
    async def write(_task: int, share: list[Any]) -> None:
        for job in share:
            await space.write(job)

    async def take(_task: int, share: list[Any]) -> list[Any]:
        return [await space.take(query) for _ in share]

    with event_loop() as (runner, resources):
        space = runner.run(resources.enter_async_context(aio.connect(address)))
        query = runner.run(space.snapshot(type(jobs[0]), MOST_URGENT))
        yield lambda: runner.run(in_tasks(jobs, write, take))


@contextmanager
def their_tasks(options: dict[str, Any], jobs: list[Any], _style: str) -> Iterator[Callable[[], list[Any]]]:
    decode = msgpack.Decoder(type(jobs[0])).decode

    async def write(task: int, share: list[Any]) -> None:
        for job in share:
            await clients[task].zadd("jobs", {encode(job): job.priority})

    async def take(task: int, share: list[Any]) -> list[Any]:
        return [decode((await clients[task].zpopmin("jobs"))[0][0]) for _ in share]

    with event_loop() as (runner, resources):
        clients: Any = [runner.run(resources.enter_async_context(redis.asyncio.Redis(**options))) for _ in range(TASKS)]
        yield lambda: runner.run(in_tasks(jobs, write, take))


@contextmanager
def ours(sync: str, style: str, transport: str, priorities: str, setting: Setting) -> Iterator[Measure]:
    jobs = make_jobs(setting.scaled(ENTRIES[style]), priorities)
    calls = our_tasks if style == "tasks" else our_blocking_calls
    with space_server(setting.folder, sync) as server, calls(space_address(server, transport), jobs, style) as work:
        yield partial(rate, jobs, work)


@contextmanager
def theirs(sync: str, style: str, transport: str, priorities: str, setting: Setting) -> Iterator[Measure]:
    jobs = make_jobs(setting.scaled(ENTRIES[style]), priorities)
    calls = their_tasks if style == "tasks" else their_blocking_calls
    with RedisServer(setting.folder, sync) as server, calls(server.options(transport), jobs, style) as work:
        yield partial(rate, jobs, work)


COMPARISONS = [
    Comparison(
        f"write then take: {STYLES[style]}, {TRANSPORTS[transport]}, {PRIORITIES[priorities]}, {SYNCS[sync]}",
        "Redis sorted set",
        "entries/s",
        partial(ours, sync, style, transport, priorities),
        partial(theirs, sync, style, transport, priorities),
        TARGETS.get((style, transport)) if sync == "commit" else None,
    )
    for sync, style, transport, priorities in product(SYNCS, STYLES, TRANSPORTS, PRIORITIES)
]
