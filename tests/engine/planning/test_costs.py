"""Cost follows the answer, not the backlog. Work is counted in entries decoded, not timed."""

import asyncio
import random
from dataclasses import dataclass

import msgspec
import pytest

from space.engine.indexing.filters import Filter
from space.engine.planning import access
from space.engine.storage import waiters
from space.index.keyed import HashIndex
from space_client import aio, entry


@entry(id="id", ordered=["priority"], hashed=["owner"])
class Job(msgspec.Struct):
    id: int
    priority: int
    size: int
    owner: int = 0


@entry(group="key", ordered=["priority"])
@dataclass
class Step:
    key: int
    priority: int = 1


def fill(space, entries):
    for start in range(0, len(entries), 50_000):
        space.write_many(entries[start : start + 50_000])


def test_draining_from_behind_a_million_costs_about_one_scan(space, examined):
    fill(space, [Job(id, 1, 100) for id in range(1_000_000)])
    space.write_many(Job(id, 2, 1) for id in range(1_000_000, 1_001_000))
    for query in ["size < 5 ORDER BY priority", "size < 5"]:
        examined.clear()
        taken = [space.take(Job, query).id for _ in range(500)]
        assert taken == list(range(taken[0], taken[0] + 500))
        assert sum(examined) < 1_020_000
    assert space.take(Job, "size < 5") is None


@pytest.mark.parametrize(
    "call",
    [
        lambda space: space.count(Job, "owner = 7"),
        lambda space: space.change(Job, "owner = 7", add={"size": 1}),
        lambda space: space.select("SELECT sum(size) AS n FROM Job WHERE owner = 7")[0]["n"],
        lambda space: len(space.read_many(Job, "owner = 7 AND size > 0 ORDER BY size DESC")),
        lambda space: len(space.take_many(Job, "priority > 0 AND owner = 7")),
        lambda space: len(space.read_many(Job, "size = 1 ORDER BY priority DESC", limit=10)),
    ],
)
def test_an_indexed_call_costs_what_its_matches_cost(space, examined, call):
    fill(space, [Job(id, 1 + id % 9, 1, id % 5000) for id in range(50_000)])
    assert call(space) == 10
    assert sum(examined) <= 40


@pytest.mark.parametrize("query", ["size = {0} ORDER BY owner", "size BETWEEN {0} AND {0}.5 ORDER BY owner"])
def test_an_entry_is_tested_only_for_the_views_that_might_want_it(space, monkeypatch, query):
    tested, test = [], Filter.__call__
    monkeypatch.setattr(Filter, "__call__", lambda *args: tested.extend(args[1]) or test(*args))
    fill(space, [Job(id, 1, 10 * (id % 30), -id) for id in range(3000)])
    queries = [query.format(10 * kind) for kind in range(30)]
    assert [space.read(Job, text).id for text in queries] == list(range(2970, 3000))
    assert all("view" in space.explain(Job, text) for text in queries)
    tested.clear()
    space.write_many(Job(id, 1, 10 * (id % 30), -id) for id in range(3000, 3030))
    assert [space.take(Job, text).id for text in queries] == list(range(3000, 3030))
    assert len(tested) <= 60


def test_counting_a_range_of_distinct_values_visits_none_of_them(space, examined, monkeypatch):
    fill(space, [Job(id, id, 1) for id in range(60_000)])
    visited, count = [], HashIndex.count
    monkeypatch.setattr(HashIndex, "count", lambda index, keys: visited.extend(keys) or count(index, keys))
    assert space.count(Job, "priority >= 5") == 59_995
    assert space.count(Job, "priority > 5 AND priority < 1000") == 994
    assert space.count(Job, "priority BETWEEN 5 AND 1000") == 996
    assert not visited and not examined
    space.write(Job(-1, 7, 1))
    assert space.count(Job, "priority BETWEEN 5 AND 1000") == 997


def test_a_transaction_s_writes_to_another_type_cost_its_queries_nothing(space, examined):
    fill(space, [Job(id, 1, 1) for id in range(1000)])
    with space.transaction() as tx:
        tx.write_many(Step(key) for key in range(1000))
        assert tx.read(Job, "size = 1").id == 0
        assert sum(examined) < 10
        tx.write_many(Job(id, 1, 2) for id in range(30))
        assert [job.id for job in tx.read_many(Job, "size = 1", limit=2)] == [30, 31]


def test_busy_groups_cost_a_take_nothing(space, examined):
    fill(space, [Step(number % 10) for number in range(100_000)])
    assert {space.claim(Step).entry.key for _ in range(10)} == set(range(10))
    examined.clear()
    for key in range(10, 110):
        space.write(Step(key, 5))
        assert space.take(Step, "priority > 0") == Step(key, 5)
    assert sum(examined) <= 300


@pytest.mark.parametrize(
    "query", ["owner = {0}", "size BETWEEN {0} AND {0}.5", "size > {0}", "size < -{0}", "size = 9"]
)
def test_a_write_does_not_test_ten_thousand_waiters(monkeypatch, query):
    tests = []
    waiter_group = waiters.WaiterGroup

    def counting(queue, matches, *rest):
        return waiter_group(queue, lambda record: tests.append(1) or matches(record), *rest)

    monkeypatch.setattr(waiters, "WaiterGroup", counting)

    async def scenario():
        async with aio.connect("memory:") as space:
            await space.define(Job)
            takes = [asyncio.create_task(space.take(Job, query.format(10 + n), timeout=None)) for n in range(10_000)]
            while (await space.stats())["types"]["Job"]["waiters"] < 10_000:
                await asyncio.sleep(0.01)
            for id in range(100):
                await space.write(Job(id, 1, 1, 1))
            assert len(tests) <= 100
            await space.write(Job(100, 1, {"size > {0}": 11, "size < -{0}": -11, "size = 9": 9}.get(query, 10), 10))
            assert (await asyncio.wait_for(takes[0], 10)).id == 100
            for take in takes:
                take.cancel()

    asyncio.run(scenario())


def test_counting_a_wide_range_visits_only_its_ends(space, examined, monkeypatch):
    fill(space, [Job(id, id // 2, 1) for id in range(200_000)])
    visited, count = [], HashIndex.count
    monkeypatch.setattr(HashIndex, "count", lambda index, keys: visited.extend(keys) or count(index, keys))
    assert space.count(Job, "priority >= 0") == 200_000
    for low in range(1000, 20_000, 1000):
        space.write(Job(-low, 50_000, 1))
        assert space.take(Job, "priority = ?", 90_000 + low // 1000)
        visited.clear()
        assert space.count(Job, "priority > ? AND priority <= 99000", low) == 2 * (99_000 - low)
        assert len(visited) < 10_000
    assert sum(examined) < 100


@pytest.mark.parametrize("seed", range(5))
def test_range_counts_follow_writes_and_takes(tiny, space, monkeypatch, seed):
    monkeypatch.setattr(access, "FEW_COUNTED_KEYS", 2)
    monkeypatch.setattr(access, "_COUNTED_CHUNKS", 1)
    rng, stored = random.Random(seed), {}
    for step in range(200):
        jobs = [Job(rng.randrange(300), step // 2 + rng.randrange(60), 1) for _ in range(rng.choice([1, 20]))]
        space.write_many(jobs)
        stored.update({job.id: job.priority for job in jobs})
        for job in space.take_many(Job, "priority > ?", rng.randrange(100), limit=rng.randrange(8)):
            del stored[job.id]
        low, high = sorted(rng.sample(range(170), 2))
        assert space.count(Job, "priority >= ? AND priority < ?", low, high) == sum(
            low <= priority < high for priority in stored.values()
        )
        assert space.count(Job, "priority <= ?", high) == sum(priority <= high for priority in stored.values())


def test_many_held_entries_earn_the_indexes_that_their_queries_need(space, examined):
    fill(space, [Job(id, 1, 1, id % 2000) for id in range(20_000)])
    claims = space.claim_many(Job, limit=19_000)
    examined.clear()
    for _ in range(20):  # in which the index is built
        assert space.count(Job, "size = 1 AND owner = 0", state="held") == 10
    claims[7].done()
    space.claim_many(Job)
    examined.clear()
    counts = [space.count(Job, "size = 1 AND owner = ?", owner, state="held") for owner in (7, 8, 1999)]
    assert counts == [9, 10, 10]
    assert sum(examined) < 100
