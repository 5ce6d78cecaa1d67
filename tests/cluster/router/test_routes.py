"""Four partitions answer as one does, and refuse what they cannot keep."""

import asyncio
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import pytest

from space.wire import space_pb2 as pb
from space.wire.commands import Cancel, Count, Take
from space.wire.peers import StoreForwarded
from space.wire.routing import stable_hash
from space.wire.space_pb2_grpc import SpaceStub
from space_client import QueryError, SchemaError, aio, connect, entry
from tests.support import eventually
from tests.support.direct import eager_direct_connections
from tests.support.raw import RawSocket, channel_to, query


@entry(id="id", ordered=["priority"])
@dataclass
class Task:
    id: int
    priority: int | None = 0
    tenant: str = "a"


@entry(group="stream")
@dataclass
class Step:
    stream: int
    number: int


@entry(routing="number")
@dataclass
class Slip:
    number: int


@dataclass
class Plain:
    number: int


def test_the_hash_is_a_stored_format():
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    assert len({stable_hash(value) for value in (1, 1.0, Decimal("1.00"), (1, 1))}) == 1
    assert stable_hash(noon) == stable_hash(noon.astimezone(timezone(timedelta(hours=3))))
    values = (1, "a", b"b", date(2030, 1, 1), UUID(int=7), 0.5, noon)
    assert list(map(stable_hash, values)) == [
        304476159,
        3904355907,
        1908338681,
        1748837858,
        4215687882,
        429518402,
        2238429006,
    ]


QUERIES = [None, "priority > 1", "ORDER BY priority DESC", "tenant = 'b' ORDER BY tenant, priority", "id IN (1, 2, 9)"]
SELECTS = [
    "SELECT count(*) FROM Task",
    "SELECT tenant, avg(priority), count(DISTINCT priority) FROM Task GROUP BY tenant",
    "SELECT id FROM Task ORDER BY priority DESC LIMIT 5 OFFSET 2",
    "SELECT DISTINCT priority FROM Task",
    "SELECT * FROM Step",
]


def random_call(rng):
    def task():
        return Task(rng.randrange(80), rng.choice([None, 1, 2, 3]), rng.choice("ab"))

    tasks, steps = [task() for _ in range(9)], [Step(rng.randrange(6), rng.randrange(5)) for _ in range(5)]
    slips = [Slip(rng.randrange(1000)) for _ in range(4)]
    query, sql, limit = rng.choice(QUERIES), rng.choice(SELECTS), rng.choice([1, 2, 7])

    def work(space):
        claims = space.claim_many(Step, "ORDER BY number", limit=limit)
        for claim in claims:
            for slip in slips:
                claim.write(slip)
            claim.done()
        return [claim.entry for claim in claims]

    def transact(space):
        with space.transaction() as tx:
            taken = tx.take(Task, "ORDER BY priority")
            tx.write(slips[0])
            tx.write_many(slips)
            return taken, tx.count(Slip)

    return rng.choice(
        [
            lambda space: space.write(tasks[0]),
            lambda space: space.write_many(tasks),
            lambda space: space.write_many([*steps, *tasks]),
            lambda space: space.write_many(tasks, if_exists="skip"),
            lambda space: space.take(Task, query),
            lambda space: space.take_many(Task, query, limit=limit),
            lambda space: space.take_many(Slip),
            lambda space: space.read_many(Task, query, limit=limit),
            lambda space: space.get_many(Task, [task.id for task in tasks]),
            lambda space: (space.count(Task, query), list(space.scan(Task))),
            lambda space: space.change(Task, "id = ?", tasks[0].id, set={"priority": 3}),
            lambda space: space.clear(Task, "id < ?", limit),
            lambda space: space.select(sql),
            work,
            transact,
        ]
    )


@pytest.mark.parametrize(("seed", "routing"), [(0, nullcontext), (1, nullcontext), (2, eager_direct_connections)])
def test_one_caller_gets_exactly_what_one_partition_would_give(space, seed, routing):
    rng = random.Random(seed)
    with connect("memory:") as model, routing(space.address):
        for one in (model, space):
            one.write_many([Task(0), Step(0, 0), Slip(0)])
        for position in range(300):
            call = random_call(rng)
            assert call(space) == call(model), f"call {position}"
        assert all(partition["entries"] for partition in space.stats()["partitions"])


def test_a_scan_gives_each_entry_once_in_write_order(space):
    tasks = [Task(id) for id in random.Random(0).sample(range(5000), 5000)]
    space.write_many(tasks)
    assert list(space.scan(Task)) == tasks


def test_order_is_exact_when_the_best_entries_share_a_partition(space):
    slips = [Slip(1)] * 300 + [Slip(number) for number in range(2, 302)]
    space.write_many(slips[::-1])
    assert space.take_many(Slip, "ORDER BY number", limit=350) == slips[:350]


def test_a_batch_with_a_null_id_is_refused_whole(space):
    space.define("Open", id="key")
    with pytest.raises(SchemaError, match="is the id"):
        space.write_many([*({"key": key} for key in range(9)), {}], type="Open")
    assert space.count("Open") == 0


def test_waiting_takers_are_counted_and_woken(space):
    space.count(Task)
    with ThreadPoolExecutor(5) as threads:
        takers = [threads.submit(space.take, Task, "priority > 0", timeout=30) for _ in range(5)]
        eventually(lambda: space.stats()["types"]["Task"]["waiters"] == 5)
        space.write_many([Task(id, id + 1) for id in range(5)])
        assert sorted(taker.result().id for taker in takers) == list(range(5))
    assert space.take(Task, timeout=0.05) is None


def test_a_watch_keeps_the_order_of_events(space):
    with space.watch(Task) as watch:
        space.write_many([Task(id) for id in range(3000)])
        for id in range(20):
            space.take(Task, "id = ?", id)
            space.write(Task(id + 20, 1))
        expected = [("written", id) for id in range(3000)]
        expected += [event for id in range(20) for event in (("taken", id), ("changed", id + 20))]
        assert [(event.kind, event.entry.id) for _, event in zip(expected, watch)] == expected


def test_a_watch_sees_each_of_the_writes_that_claims_forward_together(space, partitioned_server):
    async def finish_together():
        async with aio.connect(partitioned_server.address) as worker:
            claims = await worker.claim_many(Slip)
            for claim in claims:
                claim.write(Task(claim.entry.number % 4))
            await asyncio.gather(*(claim.done() for claim in claims))

    space.write_many([Slip(number) for number in range(40)])
    with space.watch(Task) as watch:
        asyncio.run(finish_together())
        assert Counter(watch.poll(timeout=30).kind for _ in range(40)) == {"written": 4, "changed": 36}


def test_concurrency_holds_for_the_whole_space(space):
    space.regulate(Task, concurrency=3)
    space.write_many([Task(id) for id in range(20)])
    claims = space.claim_many(Task, limit=10)
    assert [claim.entry.id for claim in claims] == [0, 1, 2]
    assert [space.claim(Task, "id = ?", id) for id in range(3, 20)] == [None] * 17
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(space.claim_many, Task, timeout=30)
        claims[0].done()
        assert [claim.entry.id for claim in waiting.result()] == [3]


def test_a_rate_holds_for_the_whole_space(space):
    space.regulate(Task, rate=50)
    space.write_many([Task(id) for id in range(30)])
    started = time.monotonic()
    assert [space.take(Task, timeout=30).id for _ in range(30)] == list(range(30))
    assert time.monotonic() - started >= (30 - 4) / 50  # a burst is at most 3, and the first is free


def test_rules_for_each_routing_value_hold(space):
    space.regulate(Slip, concurrency=2, per="number")
    space.write_many([Slip(number) for _ in range(3) for number in range(6)])
    assert [claim.entry.number for claim in space.claim_many(Slip)] == [*range(6), *range(6)]


def test_a_cancelled_take_gives_back_in_every_partition(space, partitioned_server):
    tasks = [Task(id) for id in range(10)]
    space.write_many(tasks)
    with RawSocket(partitioned_server) as client:
        client.greet()
        assert len(client.call(Take(1, query("Task"), 8)).seqs) == 8
        client.submit(Take(2, query("Task", "id = 77 OR priority = 77"), 1, None))
        client.call(Cancel(3, 1))
        client.call(Cancel(4, 2))
        space.write(Task(77))
        assert client.call(Count(5, query("Task"))) == 11
    assert space.take_many(Task) == [*tasks, Task(77)]


def test_a_plain_rpc_is_coordinated_too(space, partitioned_server):
    space.write_many([Task(id, -id) for id in range(9)])
    with channel_to(partitioned_server) as channel:
        rpc, urgent = SpaceStub(channel), pb.Query(type="Task", where="ORDER BY priority")
        assert len(rpc.Scan(pb.ScanRequest(query=pb.Query(type="Task"), limit=7)).entries) == 7
        assert len(rpc.Take(pb.TakeRequest(query=urgent, limit=6)).entries) == 6
    assert [task.id for task in space.read_many(Task)] == [0, 1, 2]


def test_a_pool_drains_work_that_makes_more_work(space):
    def handle(task, claim):
        if task.id < 60:
            claim.write(Task(task.id + 1))
        claim.write(Slip(task.id))
        return task.id

    with space.pool(Task, handle, workers=3) as pool:
        future = space.submit(Task(1))
        assert pool.drain(timeout=60)
        assert sorted(slip.number for slip in space.scan(Slip)) == list(range(1, 61))
        assert future.result(30) == 1


def read_two_and_write(space):
    with space.transaction() as tx:
        tx.take_many(Task)
        tx.write(Slip(1))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda space: space.change(Task, set={"priority": 9}), QueryError, "several"),
        (lambda space: space.write_many([Task(id) for id in range(50, 60)], if_exists="fail"), QueryError, "fail"),
        (lambda space: space.write_many([*[Slip(n) for n in range(9)], Task(1, "high")]), SchemaError, "priority"),
        (read_two_and_write, QueryError, "one partition"),
        (lambda space: space.define("Unique", id="id", unique=["email"]), SchemaError, "routing field"),
        (lambda space: space.subscribe(space.snapshot(Task, fair_by="tenant"), member="a"), QueryError, "fair_by"),
    ],
)
def test_what_cannot_be_kept_is_refused_with_nothing_changed(space, call, error, words):
    tasks = [Task(id) for id in range(10)]
    space.write_many(tasks)
    with pytest.raises(error, match=words):
        call(space)
    assert space.take_many(Task) == tasks
    assert space.count(Slip) == 0
    assert "Unique" not in [schema.name for schema in space.describe()]


def test_a_type_without_a_routing_field_keeps_every_feature(space):
    space.regulate(Plain, capacity=4, when_full="evict")
    space.write_many([Plain(number) for number in (0, 1, 1, 2, 3)])
    assert space.change(Plain, add={"number": 1}) == 4
    assert space.take_many(space.snapshot(Plain, fair_by="number"), limit=3) == [Plain(2), Plain(3), Plain(4)]
    with space.subscribe(Plain, member="a") as claims:
        assert next(iter(claims)).entry == Plain(2)


@pytest.mark.parametrize("layout", ["partitioned_server", "shared_server"])
def test_a_client_cannot_speak_as_a_router(request, layout):
    with RawSocket(request.getfixturevalue(layout)) as client:
        client.greet()
        assert client.call(StoreForwarded(1, 0, [])).code == "ProtocolError"
