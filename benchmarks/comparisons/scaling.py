"""The server's CPU time for each feature at ten times its size, beside the same at its size.

Each workload sets up so many of something, and then serves each of them by itself. So the work that is asked for is
linear, and a cost that follows how many there are shows as a ratio of up to 100.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import psutil

from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.servers import cpu_seconds
from space_client import aio, connect
from tests.support.server import Server

FACTOR = 10
MOST_RATIO = 15.0
PATIENCE_SECONDS = 600
JOB = "Job"

Workload = Callable[[aio.Space, int], Awaitable[None]]


@asynccontextmanager
async def under_way(space: aio.Space, calls: list[Awaitable[Any]]) -> AsyncIterator[list["asyncio.Future[Any]"]]:
    """Sends the calls before the block, and waits for them to end after it."""
    tasks = list(map(asyncio.ensure_future, calls))
    await asyncio.sleep(0)
    await space.count(JOB)
    yield tasks
    await asyncio.gather(*tasks)


async def waiters(space: aio.Space, size: int) -> None:
    takes = [space.take(JOB, "key = ?", key, timeout=PATIENCE_SECONDS) for key in range(size)]
    async with under_way(space, list(takes)) as taking:
        for key in range(size):
            await space.write({"id": key, "key": key}, type=JOB)
            assert (await taking[key])["key"] == key


async def alike_waiters(space: aio.Space, size: int) -> None:
    served = asyncio.Queue[Any]()

    async def wait() -> None:
        served.put_nowait(await space.take(JOB, timeout=PATIENCE_SECONDS))

    async with under_way(space, [wait() for _ in range(size)]):
        for id in range(size):
            await space.write({"id": id}, type=JOB)
            assert (await served.get())["id"] == id


async def waiting_writers(space: aio.Space, size: int) -> None:
    await space.regulate(JOB, capacity=1)
    writes = [space.write({"id": id}, type=JOB, timeout=PATIENCE_SECONDS) for id in range(size)]
    async with under_way(space, list(writes)):
        for _ in range(size):
            assert await space.take(JOB, timeout=PATIENCE_SECONDS)


async def watchers(space: aio.Space, size: int) -> None:
    async with AsyncExitStack() as stack:
        watches = [await stack.enter_async_context(space.watch(JOB, "key = ?", key)) for key in range(size)]
        for key, watch in enumerate(watches):
            await space.write({"id": key, "key": key}, type=JOB)
            assert await watch.poll(timeout=PATIENCE_SECONDS)


async def members(space: aio.Space, size: int, grouped: bool = False) -> None:
    await space.define("Task", routing="key", group="key" if grouped else None)
    async with AsyncExitStack() as stack:
        feeds = [await stack.enter_async_context(space.subscribe("Task", member=f"m{n}")) for n in range(size)]
        served = asyncio.Queue[Any]()

        async def work(feed: Any) -> None:
            async for claim in feed:
                await claim.done()
                served.put_nowait(claim.entry)

        workers = [asyncio.create_task(work(feed)) for feed in feeds]
        for key in range(size):
            await space.write({"key": key}, type="Task")
            assert (await served.get())["key"] == key
        for worker in workers:
            worker.cancel()
        await asyncio.wait(workers)


async def busy_members(space: aio.Space, size: int) -> None:
    """Each member is at its depth, and has more of its groups' entries waiting."""
    await space.define("Task", group="key")
    async with AsyncExitStack() as stack:
        subscribing = (space.subscribe("Task", member=f"m{n}", depth=1) for n in range(size))
        feeds = [await stack.enter_async_context(one) for one in subscribing]
        await space.write_many([{"key": key} for key in range(4 * size)], type="Task")
        for feed in feeds:
            claim = await feed.poll(timeout=PATIENCE_SECONDS)
            assert claim
            await claim.done()


async def throttled_values(space: aio.Space, size: int, rule: str) -> None:
    """Each claim leaves one more value at its limit, with an entry waiting."""
    await space.regulate(JOB, per={"key": {rule: 1 if rule == "concurrency" else 1 / 86_400}})
    await space.write_many([{"id": id, "key": id // 2} for id in range(2 * size)], type=JOB)
    claims = [await space.claim(JOB) for _ in range(size)]
    assert [claim and claim.entry["key"] for claim in claims] == list(range(size))


async def tenants(space: aio.Space, size: int) -> None:
    await space.write_many([{"id": id, "key": id // 2} for id in range(2 * size)], type=JOB)
    fair = await space.snapshot(JOB, fair_by="key")
    assert len({(await space.take(fair) or {})["key"] for _ in range(size)}) == size


async def groups(space: aio.Space, size: int) -> None:
    await space.define("Step", group="key")
    await space.write_many([{"key": number // 2} for number in range(2 * size)], type="Step")
    claims = [await space.claim("Step") for _ in range(size)]
    assert [claim and claim.entry["key"] for claim in claims] == list(range(size))
    for claim in filter(None, claims):
        await claim.done()


async def types(space: aio.Space, size: int) -> None:
    for number in range(size):
        await space.define(name := f"Type{number}", id="id", hashed=["key"])
        await space.regulate(name, concurrency=10)
        await space.write({"id": number}, type=name)


async def connections(space: aio.Space, size: int) -> None:
    async with AsyncExitStack() as stack:
        others = [await stack.enter_async_context(aio.connect(space.address)) for _ in range(size)]
        for id, other in enumerate(others):
            await other.write({"id": id}, type=JOB)
            assert await other.take(JOB)


async def transaction_writes(space: aio.Space, size: int) -> None:
    await space.define("Line", id="id", routing="order", hashed=["key"])
    async with space.transaction() as tx:
        for id in range(size):
            await tx.write({"order": 1, "id": id, "key": id, "count": 0}, type="Line")
            assert await tx.change("Line", '"order" = 1 AND key = ?', id, add={"count": 1}) == 1


WORKLOADS: dict[str, tuple[Workload, int]] = {
    "waiters, each with its own query": (waiters, 200),
    "waiters with one query": (alike_waiters, 200),
    "writers that wait for room": (waiting_writers, 200),
    "watchers": (watchers, 100),
    "members of a subscription": (members, 50),
    "members that keep groups": (partial(members, grouped=True), 50),
    "members with a backlog": (busy_members, 50),
    "values at their concurrency": (partial(throttled_values, rule="concurrency"), 200),
    "values at their rate": (partial(throttled_values, rule="rate"), 200),
    "tenants of fair_by": (tenants, 200),
    "groups": (groups, 200),
    "types": (types, 50),
    "connections": (connections, 15),
    "writes and changes of a transaction": (transaction_writes, 200),
}


@contextmanager
def serving(partitions: int, _: Setting) -> Iterator[Server]:
    """The server keeps nothing on disk, since flushes would hide a part of the growth."""
    with Server(None, "--partitions", partitions, "--log-level", "warning") as server:
        yield server


def cost(server: Server, workload: Workload, size: int) -> float:
    """Runs the workload, drops its types, and returns the CPU seconds that the server spent on it."""
    processes = [parent := psutil.Process(server.pid), *parent.children(recursive=True)]

    async def run() -> float:
        async with aio.connect(server.address) as space:
            await space.define(JOB, id="id")
            before = cpu_seconds(processes)
            await workload(space, size)
            await space.count(JOB)  # behind whatever was sent without waiting
            return cpu_seconds(processes) - before

    seconds = asyncio.run(run())
    with connect(server.address) as space:
        for schema in reversed(space.describe()):
            space.drop_type(schema.name)
    return seconds


@contextmanager
def at_size(workload: Workload, size: int, partitions: int, setting: Setting) -> Iterator[Measure]:
    server = setting.shared(serving, partitions)
    cost(server, workload, 1)  # so that neither side pays for imports
    yield lambda: cost(server, workload, setting.scaled(size))


COMPARISONS = [
    Comparison(
        f"{FACTOR * size:,} {what}, {'1 partition' if partitions == 1 else f'{partitions} partitions'} in memory",
        f"ourselves, with {size:,}",
        "CPU s",
        partial(at_size, workload, FACTOR * size, partitions),
        partial(at_size, workload, size, partitions),
        MOST_RATIO,
        lower_is_better=True,
        warm_up=False,
    )
    for what, (workload, size) in WORKLOADS.items()
    for partitions in (1, 4)
]
