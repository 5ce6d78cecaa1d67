"""Beside PostgreSQL through asyncpg, with the same indexes: filtered claims, and indexed changes, counts and selects.

Both sides use asyncio and a Unix socket, and flush every commit. PostgreSQL's claim is its cheapest kind: a row lock in
an open transaction, so that only the `done` is flushed. Ours flushes the claim too.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import asyncpg  # type: ignore[import-untyped]
import msgspec

from benchmarks.comparisons.sorted_set import event_loop
from benchmarks.harness import Comparison, Measure, Setting
from benchmarks.postgres import postgres_server
from benchmarks.servers import space_address, space_server
from benchmarks.workload import batches
from space_client import aio, entry

WORKERS = 16
MATCHES = 10
CALLS = 2_000

Call = Callable[[int], Awaitable[int]]
"""Given a worker's number or an owner, does the work once and gives how many entries it concerned."""


@entry(id="id", ordered=[("kind", "priority")], hashed=["owner"])
class Task(msgspec.Struct, gc=False):
    id: int
    kind: int
    priority: int
    owner: int
    visits: int
    payload: str


def make_tasks(count: int) -> list[Task]:
    rng = random.Random(count)
    owners = count // MATCHES
    return [Task(id, id % WORKERS, rng.randint(1, 9), id % owners, 0, rng.randbytes(32).hex()) for id in range(count)]


async def per_second(work: str, call: Call, count: int, calls: int) -> float:
    async def worker(arguments: list[int]) -> int:
        return sum([await call(argument) for argument in arguments])

    if work == "claim":
        shares, expected = [[kind] * (calls // WORKERS) for kind in range(WORKERS)], calls // WORKERS * WORKERS
    else:
        shares, expected = [[random.randrange(count // MATCHES) for _ in range(calls)]], calls * MATCHES
    started = time.perf_counter()
    concerned = sum(await asyncio.gather(*map(worker, shares)))
    seconds = time.perf_counter() - started
    if concerned != expected:
        raise AssertionError(f"{concerned} entries were concerned, not {expected}")
    return sum(map(len, shares)) / seconds


@contextmanager
def ours(work: str, entries: int, setting: Setting) -> Iterator[Measure]:
    async def claim(kind: int) -> int:
        held = await space.claim(urgent[kind])
        assert held is not None
        await held.done()
        return 1

    async def select(owner: int) -> int:
        return len(await space.select("SELECT id, priority FROM Task WHERE owner = ? ORDER BY priority", owner))

    calls: dict[str, Call] = {
        "claim": claim,
        "change": lambda owner: space.change(Task, "owner = ?", owner, add={"visits": 1}),
        "count": lambda owner: space.count(Task, "owner = ?", owner),
        "select": select,
    }
    count = setting.scaled(entries)
    with space_server(setting.folder) as server, event_loop() as (runner, resources):
        space = runner.run(resources.enter_async_context(aio.connect(space_address(server, "socket"))))
        for batch in batches(make_tasks(count)):
            runner.run(space.write_many(batch))
        urgent = [runner.run(space.snapshot(Task, "kind = ? ORDER BY priority", kind)) for kind in range(WORKERS)]
        yield lambda: runner.run(per_second(work, calls[work], count, setting.scaled(CALLS)))


SCHEMA = """
    CREATE TABLE tasks (id bigint PRIMARY KEY, kind bigint, priority bigint, owner bigint, visits bigint, payload text)
"""
INDEXES = "CREATE INDEX ON tasks (kind, priority, id); CREATE INDEX ON tasks (owner)"
CLAIM = """
    DELETE FROM tasks
    WHERE id = (SELECT id FROM tasks WHERE kind = $1 ORDER BY priority, id LIMIT 1 FOR UPDATE SKIP LOCKED) RETURNING *
"""


@contextmanager
def theirs(work: str, entries: int, setting: Setting) -> Iterator[Measure]:
    async def claim(kind: int) -> int:
        async with connections[kind].transaction():
            Task(*await connections[kind].fetchrow(CLAIM, kind))
        return 1

    async def change(owner: int) -> int:
        return int((await first.execute("UPDATE tasks SET visits = visits + 1 WHERE owner = $1", owner)).split()[1])

    async def select(owner: int) -> int:
        rows = await first.fetch("SELECT id, priority FROM tasks WHERE owner = $1 ORDER BY priority", owner)
        return len([dict(row) for row in rows])

    calls: dict[str, Call] = {
        "claim": claim,
        "change": change,
        "count": lambda owner: first.fetchval("SELECT count(*) FROM tasks WHERE owner = $1", owner),
        "select": select,
    }
    count = setting.scaled(entries)
    with postgres_server(setting.folder) as socket, event_loop() as (runner, resources):
        connections: list[Any] = [runner.run(asyncpg.connect(host=socket, user="postgres")) for _ in range(WORKERS)]
        for connection in connections:
            resources.push_async_callback(connection.close)
        first = connections[0]
        runner.run(first.execute(SCHEMA))
        runner.run(first.copy_records_to_table("tasks", records=map(msgspec.structs.astuple, make_tasks(count))))
        for statement in (INDEXES, "VACUUM ANALYZE", "CHECKPOINT"):
            runner.run(first.execute(statement))
        yield lambda: runner.run(per_second(work, calls[work], count, setting.scaled(CALLS)))


def comparison(name: str, work: str, entries: int, target: float | None = None) -> Comparison:
    sides = partial(ours, work, entries), partial(theirs, work, entries)
    return Comparison(f"{name} from {entries:,}", "PostgreSQL", "calls/s", *sides, target)


COMPARISONS = [
    comparison(f"{WORKERS} workers: filtered, ordered claim and done", "claim", 1_000_000, 3),
    *(
        comparison(f"indexed {work} of {MATCHES} entries", work, entries)
        for work, entries in product(["change", "count", "select"], [10_000, 1_000_000])
    ),
]
