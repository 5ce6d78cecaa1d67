"""Values at a whole-space `per` limit are stepped over once, are freed in time, and are counted as memory."""

import asyncio
import random
from dataclasses import dataclass

import pytest

from space.cluster.coordinator.permits import Permits
from space.cluster.participant import throttled
from space.engine.storage.limiter import Limiter
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack, unpack
from space.wire.commands import Batch, Claim, Define, Ending, Finish, Regulate, Write
from space_client import Full, connect, entry
from tests.support.raw import query
from tests.support.routers import Caller, Grid

VALUES = 40


@entry(id="id")
@dataclass
class Fetch:
    id: int
    host: str


async def filled(grid, rules):
    caller = Caller(grid, "caller")
    await caller.call(Define(0, [Schema("Job", id="id")]))
    await caller.call(Regulate(0, "Job", pack(rules | {"per": "key"})))
    await caller.call(Write(0, [Batch("Job", [pack({"id": id, "key": id // 2}) for id in range(2 * VALUES)])]))
    return caller


def id_of(claimed):
    return claimed and unpack(claimed.rows[0])["id"]


@pytest.mark.parametrize("rules", [{"concurrency": 1}, {"rate": 1e-5}], ids=str)
def test_a_claim_across_partitions_does_not_step_over_throttled_values(monkeypatch, rules):
    grid, looks, counted = Grid(random.Random(0), routers=1), [], []
    allowance, acquire = Limiter.allowance, Permits.acquire

    async def scenario():
        caller = await filled(grid, rules)
        assert [id_of(await caller.call(Claim(0, query("Job")))) for _ in range(VALUES)] == [*range(0, 2 * VALUES, 2)]
        assert await caller.call(Claim(0, query("Job"))) is None
        monkeypatch.setattr(Limiter, "allowance", lambda *args: looks.append(1) or allowance(*args))
        monkeypatch.setattr(Permits, "acquire", lambda *args: counted.append(args[1]) or acquire(*args))
        await caller.call(Write(0, [Batch("Job", [pack({"id": -1, "key": -1})])]))
        assert id_of(await caller.call(Claim(0, query("Job")))) == -1

    asyncio.run(grid.run(scenario()))
    assert len(looks) < 10 and sum(map(len, counted)) < 60


@pytest.mark.parametrize("releases_kept", [1, 100])
def test_a_value_is_free_as_soon_as_its_hold_has_ended(monkeypatch, releases_kept):
    monkeypatch.setattr(throttled, "RELEASES_KEPT", releases_kept)
    grid = Grid(random.Random(1))

    async def scenario():
        caller, other = await filled(grid, {"concurrency": 1}), Caller(grid, "other")
        claims = [await caller.call(Claim(0, query("Job"))) for _ in range(VALUES)]
        grid.rng.shuffle(claims)
        while claims:
            ended = [claims.pop() for _ in range(4)]
            assert await other.call(Claim(0, query("Job"))) is None
            for one in ended:
                await caller.call(Finish(0, [Ending("Job", one.meta[0].hold, one.seqs)]))
            got = [id_of(await other.call(Claim(0, query("Job")))) for _ in ended]
            assert got == sorted(id_of(one) + 1 for one in ended)

    asyncio.run(grid.run(scenario()))


def test_a_value_is_free_again_once_its_rate_allows(space):
    space.regulate(Fetch, rate=10, per="host")
    space.write_many(Fetch(id, "ab"[id % 2]) for id in range(8))
    assert sorted(space.take(Fetch, timeout=30).id for _ in range(8)) == list(range(8))


def test_a_rate_is_forgotten_with_its_type(space):
    for _ in range(2):
        space.regulate(Fetch, rate=1e-5)
        space.write(Fetch(1, "a"))
        assert space.take(Fetch) == Fetch(1, "a")
        space.drop_type(Fetch)


class Clock:
    elapsed = 0.0

    def monotonic(self):
        return self.elapsed

    def time(self):
        return 1_800_000_000 + self.elapsed


def test_the_rates_of_values_count_as_memory_until_they_have_come_back():
    with connect("memory:", _clock=(clock := Clock())) as space:
        space.regulate(Fetch, rate=1 / 3600, concurrency=1, per="host")
        empty = space.stats()["memory_bytes"]
        space.write_many(Fetch(id, f"{id:10000}") for id in range(100))
        claims = space.claim_many(Fetch, limit=100)
        held = space.stats()["memory_bytes"]
        space.regulate(Fetch, max_attempts=2)
        for claim in claims:
            claim.done()
        assert 1_000_000 < space.stats()["memory_bytes"] - empty < min(1_200_000, held - 2_000_000)
        clock.elapsed += 3700
        assert space.stats()["memory_bytes"] - empty < 50_000


def test_subscriptions_and_their_copies_count_as_memory(start_server):
    server = start_server("--memory-ceiling", "8MiB", data=None)
    with connect(server.address) as space:
        space.define(Fetch)
        empty = space.stats()["memory_bytes"]
        holder, catalog_cache = (space.subscribe(Fetch, member="m") for _ in range(2))
        for id in range(10):
            space.write(Fetch(id, "x" * 100_000))
            holder.poll(timeout=30).done()
        assert space.stats()["memory_bytes"] - empty > 1_000_000
        catalog_cache.close()
        assert space.stats()["memory_bytes"] - empty < 300_000
        with pytest.raises(Full):
            _ = [space.subscribe(space.snapshot(Fetch, "host = ?", f"{n:200000}"), member="m") for n in range(100)]
