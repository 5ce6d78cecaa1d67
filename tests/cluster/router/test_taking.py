"""Takes that choose among partitions get what one partition would give: in order, under rules, and in turns."""

import asyncio
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from threading import Lock
from typing import Any
from uuid import UUID

import pytest

from space.cluster.participant.handlers import coordinator
from space.cluster.participant.heads import pack_keys, unpack_keys
from space.query import NULL
from space.wire.codec.schema import Schema, shape_of
from space.wire.codec.values import pack
from space.wire.commands import Batch, Cancel, Claim, Ending, Finish, Query, Take, Write
from space.wire.coordination import Acquire
from space.wire.frames import encode
from space_client import aio, connect, entry
from space_client.pools import prefetcher
from tests.cluster.jobs import SEEDS, regulated, tables
from tests.support import eventually
from tests.support.raw import query
from tests.support.routers import Caller, Grid, Wire


@entry(id="id", ordered=["priority"])
@dataclass
class Chore:
    id: int
    priority: int = 0
    tenant: int | None = 0
    host: str = "a"


@entry()
@dataclass
class Crawl(Chore):
    pass


@entry(group="stream")
@dataclass
class Move:
    stream: int
    id: int
    tenant: int


@entry(id="id")
@dataclass
class Sample:
    id: int
    text: str | None
    token: UUID
    at: datetime
    day: date
    span: timedelta
    price: Decimal
    loose: Any


@pytest.fixture
def model():
    with connect("memory:") as model:
        yield model


@pytest.mark.parametrize(
    "keys",
    [
        [],
        [(), ()],
        [1, NULL, -(2**100), 2**63],
        [(1, "a"), (NULL, "b")],
        [((1, 2.5), None), (NULL, None), ((5, "x"), (("Job", Decimal("1.5")),))],
        [date(2030, 1, 1), timedelta(days=-3), UUID(int=5), datetime(2030, 1, 1, tzinfo=UTC), b"x", True],
    ],
)
def test_keys_travel_unchanged(keys):
    assert unpack_keys(pack_keys(keys)) == keys


def test_every_kind_of_sort_key_is_merged_exactly(space, model):
    rng, noon = random.Random(0), datetime(2030, 1, 1, 12, tzinfo=UTC)
    samples = [
        Sample(
            id,
            rng.choice([None, "a", "ab", "é"]),
            UUID(int=rng.getrandbits(128)),
            noon + timedelta(microseconds=rng.randrange(9)),
            date(2030, 1, rng.randint(1, 5)),
            timedelta(hours=rng.randint(-30, 30)),
            Decimal(rng.randrange(9)) / 4,
            rng.choice([None, 1, 1.5, Decimal("1.25"), "x", noon, True, b"y"]),
        )
        for id in range(400)
    ]
    for one in (space, model):
        one.write_many(samples)
    for field in ("text", "token", "at", "day", "span", "price", "loose", "day, loose"):
        for order in (f"ORDER BY {field}", f"ORDER BY {field} DESC"):
            assert space.take_many(Sample, order, limit=20) == model.take_many(Sample, order, limit=20), order


def test_tasks_that_take_together_are_served_in_order(space, partitioned_server):
    rng = random.Random(0)
    chores = [Chore(id, rng.randrange(5)) for id in range(600)]
    space.write_many(chores)

    async def take_all():
        async def work():
            return [(await tasks.take(Chore, "ORDER BY priority")).id for _ in range(12)]

        async with aio.connect(partitioned_server.address) as tasks:
            return await asyncio.gather(*(work() for _ in range(50)))

    place = {chore.id: at for at, chore in enumerate(sorted(chores, key=lambda chore: chore.priority))}
    shares = [[place[id] for id in share] for share in asyncio.run(take_all())]
    assert sorted(at for share in shares for at in share) == list(range(600))
    assert all(share == sorted(share) for share in shares)
    assert [share[0] for share in shares] == sorted(share[0] for share in shares)


def test_a_take_sees_the_write_before_it_while_the_take_queue_is_busy(space, partitioned_server):
    space.write_many([Chore(id, 5) for id in range(20_000)])

    async def scenario():
        async def churn():
            while running:
                taken.append(await tasks.take(Chore, "ORDER BY priority"))

        async with aio.connect(partitioned_server.address) as tasks:
            running, taken = True, []
            others = [asyncio.create_task(churn()) for _ in range(20)]
            for id in range(-1, -30, -1):
                await tasks.write(Chore(id, 1))
                mine = await tasks.take(Chore, "ORDER BY priority")
                assert mine.id == id or await tasks.get(Chore, id) is None
            running = False
            await asyncio.gather(*others)
            assert len({chore.id for chore in taken}) == len(taken)

    asyncio.run(scenario())


RULES = {
    "per tenant": {Chore: {"concurrency": 2, "per": "tenant"}},
    "per id": {Chore: {"concurrency": 1, "per": "id"}},
    "a subclass": {Crawl: {"concurrency": 3}},
    "whole and per tenant": {Chore: {"concurrency": 5, "per": {"tenant": {"concurrency": 2}}}},
    "whole and per id": {Chore: {"concurrency": 5, "per": {"id": {"concurrency": 1}, "tenant": {"concurrency": 3}}}},
    "crossing": {Chore: {"concurrency": 3, "per": "tenant"}, Crawl: {"concurrency": 2, "per": "host"}},
    "whole": {Chore: {"concurrency": 9}},
}


@pytest.mark.parametrize("rules", RULES)
@pytest.mark.parametrize("order", [None, "ORDER BY priority DESC"])
def test_concurrency_for_each_key_is_what_one_partition_keeps(space, model, rules, order):
    rng, held = random.Random(rules), []
    for one in (space, model):
        one.count(Chore)
        for kind, settings in RULES[rules].items():
            one.regulate(kind, **settings)
    for step in range(40):
        chores = [
            rng.choice([Chore, Crawl])(10 * step + at, rng.randrange(4), rng.choice([None, 1, 2, 3]), rng.choice("ab"))
            for at in range(rng.randrange(8))
        ]
        limit, pair = rng.choice([1, 2, 5, None]), []
        for one in (space, model):
            one.write_many(chores)
            pair.append(one.claim_many(Chore, order, limit=limit))
        assert [claim.entry for claim in pair[0]] == [claim.entry for claim in pair[1]], f"step {step}"
        held += zip(*pair)
        rng.shuffle(held)
        for _ in range(min(len(held), rng.randrange(5))):
            end = rng.choice(["done", "done", "release"])
            for claim in held.pop():
                getattr(claim, end)()


def test_a_backlog_of_busy_keys_hides_no_other_key(space):
    space.regulate(Chore, concurrency=1, per="tenant")
    space.write_many([Chore(id, tenant=id % 100) for id in range(3000)] + [Chore(3000, tenant=100)])
    assert [claim.entry.id for claim in space.claim_many(Chore, limit=100)] == list(range(100))
    assert space.claim(Chore).entry.id == 3000
    assert space.claim(Chore) is None
    assert space.claim(Chore, "id = ?", 2999) is None


def test_a_claim_waits_for_its_key_in_another_partition(space):
    space.regulate(Chore, concurrency=1, per="tenant")
    space.write_many([Chore(id) for id in range(8)])
    with ThreadPoolExecutor(1) as threads:
        claim = space.claim(Chore)
        for id in range(1, 8):
            waiting = threads.submit(space.claim, Chore, timeout=30)
            time.sleep(0.02)
            assert not waiting.done()
            claim.done()
            claim = waiting.result()
            assert claim.entry.id == id


def test_workers_never_pass_a_concurrency_for_each_key(space, partitioned_server):
    space.regulate(Chore, concurrency=2, per="tenant")
    space.write_many([Chore(id, tenant=id % 3) for id in range(120)])
    running, peaks, lock = Counter(), [], Lock()

    def work(order):
        with connect(partitioned_server.address) as worker:
            while worker.count(Chore):
                if claim := worker.claim(Chore, order, timeout=0.05):
                    with lock:
                        running[claim.entry.tenant] += 1
                        peaks.append(running[claim.entry.tenant])
                    time.sleep(0.01)
                    with lock:
                        running[claim.entry.tenant] -= 1
                    claim.done()

    with ThreadPoolExecutor(9) as threads:
        list(threads.map(work, [None, "ORDER BY id DESC", "ORDER BY tenant"] * 3))
    assert len(peaks) == 120 and max(peaks) == 2


def test_a_rate_for_each_key_holds_for_the_whole_space(space):
    space.regulate(Chore, rate=0.01, per="tenant")
    space.write_many([Chore(id, tenant=id // 10) for id in range(40)])
    assert [chore.id for chore in space.take_many(Chore)] == [0, 10, 20, 30]
    assert [space.take(Chore, "id = ?", id) for id in range(40)] == [None] * 40
    space.regulate(Chore, rate=40, per="tenant")
    started = time.monotonic()
    assert [space.take(Chore, "tenant = 2", timeout=30).id for _ in range(9)] == list(range(21, 30))
    assert time.monotonic() - started >= (9 - 3) / 40


@pytest.mark.parametrize(
    ("tenants", "order", "rules"),
    [(4, None, {}), (5, "ORDER BY priority", {}), (90, None, {}), (6, None, {"concurrency": 3, "per": "host"})],
)
def test_fair_shares_rotate_as_in_one_partition(space, model, tenants, order, rules):
    rng, held = random.Random(tenants), []
    for one in (space, model):
        one.regulate(Chore, **rules)
    for step in range(40):
        chores = [
            Chore(100 * step + at, rng.randrange(3), int(tenants * rng.random() ** 2), rng.choice("abc"))
            for at in range(rng.choice([0, 3, tenants]))
        ]
        limit, pair = rng.choice([1, 1, 3, 20]), []
        for one in (space, model):
            one.write_many(chores)
            pair.append(one.claim_many(one.snapshot(Chore, order, fair_by="tenant"), limit=limit))
        assert [claim.entry for claim in pair[0]] == [claim.entry for claim in pair[1]], f"step {step}"
        held += zip(*pair)
        for _ in range(min(len(held), rng.randrange(5))):
            for claim in held.pop(0):
                claim.done()


@pytest.mark.parametrize("fair_by", [None, "tenant"])
def test_a_take_by_subqueues_goes_on_into_a_group(space, model, fair_by):
    rng = random.Random(0)
    moves = [Move(stream := rng.randrange(9), id, stream % 3) for id in range(60)]
    for one in (space, model):
        one.regulate(Move, concurrency=2, per="tenant")
        one.write_many(moves)
    for limit in (1, 25, 7, None):
        taken = [one.take_many(one.snapshot(Move, fair_by=fair_by), limit=limit) for one in (space, model)]
        assert taken[0] == taken[1]


def test_a_waiting_fair_take_uses_up_no_turn(space):
    fair = space.snapshot(Chore, fair_by="tenant")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(space.take, fair, timeout=30)
        eventually(lambda: space.stats()["types"]["Chore"]["waiters"] == 1)
        space.write_many([Chore(id, tenant=id // 8) for id in range(24)])
        assert waiting.result().id == 0
    assert [chore.id for chore in space.take_many(fair, limit=5)] == [8, 16, 1, 9, 17]


def test_a_transaction_takes_its_fair_share(space):
    space.write_many([Chore(id, tenant=id // 4) for id in range(8)])
    fair = space.snapshot(Chore, fair_by="tenant")
    for id in (0, 4, 1):
        with space.transaction() as tx:
            assert tx.take(fair).id == id
    assert space.count(Chore) == 5


def test_a_pool_ends_each_hold_with_few_endings(space, monkeypatch):
    reports, finish = [], prefetcher._finish
    monkeypatch.setattr(prefetcher, "_finish", lambda report: reports.append(report.endings) or finish(report))
    space.write_many([Chore(id) for id in range(2000)])
    with space.pool(Chore, lambda chores: None, batch=100, workers=1) as pool:
        assert pool.drain(timeout=60)
    done = [ending for endings in reports for ending in endings if ending.how == "done"]
    assert sum(len(ending.seqs) for ending in done) == 2000
    assert len(done) <= 4 * 2000 // 100 * 2


@pytest.mark.parametrize(("per", "lock_seconds"), [(None, 10), ("tenant", 10), (None, 0), ("tenant", 0)])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_concurrency_is_never_passed_while_routers_race_and_die(monkeypatch, seed, per, lock_seconds):
    """With locks of no length, every router is taken for stuck, and all deal at once."""
    monkeypatch.setattr(coordinator, "LOCK_SECONDS", lock_seconds)
    finished, most = [], []

    async def work(caller, order):
        while len(finished) < 40:
            if held := await caller.call(Claim(0, query("Job", order), 1, 0.02)):
                assert await caller.call(Finish(0, [Ending("Job", held.meta[0].hold, held.seqs)])) is None
                finished.extend(held.seqs)

    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1, per=per)
        await grid.run(admin.call(Write(0, [Batch("Job", [pack({"id": id, "tenant": 1}) for id in range(40)])])))
        workers = [work(Caller(grid, str(at)), order) for at, order in enumerate([None, "ORDER BY id DESC"] * 2)]
        await grid.run(asyncio.gather(*workers), frames_per_kill=40)
        assert len(set(finished)) == len(finished) == 40 and max(most) == 1

    grid = Grid(random.Random(seed), check=lambda: most.append(sum(len(table.meta) for table in tables(grid))))
    asyncio.run(scenario())


@pytest.mark.parametrize("per", [None, "tenant"])
def test_a_dead_routers_late_claim_passes_no_concurrency(monkeypatch, per):
    grid, late, send, close = Grid(random.Random(0)), [], Wire.send, Wire.close

    def hold_back_the_first_order(wire, frame):
        if not late and any(isinstance(call, Acquire) for call in frame.calls):
            late.append((wire, frame))
        else:
            send(wire, frame)

    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1, per=per)
        await grid.run(admin.call(Write(0, [Batch("Job", [pack({"id": id, "tenant": 1}) for id in range(9)])])))
        monkeypatch.setattr(Wire, "send", hold_back_the_first_order)
        monkeypatch.setattr(Wire, "close", lambda wire: wire is late[0][0] or close(wire))
        stranded = Caller(grid, "stranded")
        claiming = asyncio.create_task(stranded.call(Claim(0, query("Job"))))
        while not late:
            await grid.run(asyncio.sleep(0.001))
        claiming.cancel()
        grid.nodes.remove(stranded.node)
        stranded.node.die()
        assert await grid.run(Caller(grid, "next").call(Claim(0, query("Job", "ORDER BY id DESC"))))
        wire, frame = late[0]
        wire.partition.submit(wire, frame)
        wire.partition.step()
        assert sum(len(table.meta) for table in tables(grid)) == 1

    asyncio.run(scenario())


@pytest.mark.parametrize("fair_by", [None, "id"])
def test_a_client_that_cannot_read_an_entry_hides_it_from_no_other(fair_by):
    async def scenario():
        grid, schema = Grid(random.Random(0), routers=1), Schema("Job", id="id")
        choosy, jobs = await regulated(grid, schema), encode(Query(shape_of(schema), fair_by=fair_by))
        await grid.run(choosy.call(Write(0, [Batch("Job", [pack({"id": 1})])])))
        taken = await grid.run(choosy.call(take := Take(0, jobs)))
        await grid.run(choosy.call(Cancel(0, take.number, taken.seqs)))
        grid.kill_a_router()  # the next does not know
        waiting = asyncio.create_task(choosy.call(Take(0, jobs, 1, None)))
        await grid.run(asyncio.sleep(0.05))
        assert await grid.run(Caller(grid, "other").call(Take(0, jobs)))
        await grid.run(Caller(grid, "writer").call(Write(0, [Batch("Job", [pack({"id": 2})])])))
        assert (await grid.run(waiting)).rows == [pack({"id": 2})]

    asyncio.run(scenario())
