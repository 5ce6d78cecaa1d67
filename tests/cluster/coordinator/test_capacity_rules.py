"""What takes room in a capacity, and what waiting for room costs. On one partition and on four."""

import asyncio
import random
from dataclasses import dataclass

import pytest

from space.cluster.coordinator.pending_writes import PendingWrite
from space.engine.writes.write_set import WriteSet
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Define, Regulate, Take, Write
from space_client import Full, aio, entry
from tests.support.raw import query
from tests.support.routers import Caller, Grid


@entry(id="id")
@dataclass
class Parcel:
    id: int
    weight: int = 0


@dataclass
class Fragile(Parcel):
    pass


@pytest.fixture
def space(one_or_four):
    return one_or_four


def test_replacing_base_entries_takes_room_in_the_subclass(space):
    space.regulate(Fragile, capacity=2)
    space.regulate(Parcel, capacity=50)
    space.write_many(map(Parcel, range(50)))
    with pytest.raises(Full, match="Fragile"):
        space.write_many(map(Fragile, range(50)))
    space.write_many([Fragile(0), Fragile(1)])
    with pytest.raises(Full, match="Fragile"):
        space.write(Fragile(2))
    space.write(Fragile(1, weight=5))
    assert (space.count(Parcel), space.count(Fragile)) == (50, 2)


def test_a_successor_of_a_held_base_entry_has_its_room_at_once(space):
    space.regulate(Fragile, capacity=2)
    space.write_many(map(Parcel, range(3)))
    claims = space.claim_many(Parcel, limit=3)
    for id in (0, 0, 1):
        space.write(Fragile(id))
    with pytest.raises(Full):
        space.write(Fragile(2))
    for claim in claims:
        claim.done()
    assert space.read_many(Parcel) == [Fragile(0), Fragile(1)]


def test_replacing_base_entries_evicts_in_the_subclass(space):
    space.regulate(Fragile, capacity=2, when_full="evict")
    space.write_many(map(Parcel, range(6)))
    space.write_many(map(Fragile, range(5)))
    assert space.read_many(Parcel) == [Fragile(3), Fragile(4), Parcel(5)]


def test_replacing_entries_of_an_over_full_type_evicts_none(space):
    space.write_many(map(Parcel, range(50)))
    space.regulate(Parcel, capacity=3, when_full="evict")
    space.write_many(Parcel(id, weight=1) for id in range(10))
    space.write(Parcel(20, weight=1))
    with space.transaction() as tx:
        tx.write_many(Parcel(id, weight=1) for id in range(30, 40))
    assert (space.count(Parcel), space.count(Parcel, "weight = 1")) == (50, 21)
    space.write_many([Parcel(0), Parcel(1), Parcel(50)])
    assert [parcel.id for parcel in space.read_many(Parcel)] == [48, 49, 50]


@pytest.mark.parametrize("server", ["shared_server", "partitioned_server"])
def test_a_small_write_passes_a_large_one_that_waits(request, server):
    async def scenario():
        async with aio.connect(request.getfixturevalue(server).address) as space:
            await space.regulate(Parcel, capacity=3)
            await space.write_many(map(Parcel, range(3)))
            large = asyncio.create_task(space.write_many(map(Parcel, range(10, 13)), timeout=60))
            small = asyncio.create_task(space.write(Parcel(20), timeout=60))
            await space.count(Parcel)
            await space.take(Parcel)
            await small
            assert not large.done()
            await space.take_many(Parcel, limit=3)
            assert await large == 3
            await space.drop_type(Parcel)

    asyncio.run(scenario())


def test_room_for_one_retries_one_waiting_write(monkeypatch):
    async def scenario():
        async with aio.connect("memory:") as space:
            await space.regulate(Parcel, capacity=1)
            writes = [asyncio.create_task(space.write(Parcel(id), timeout=60)) for id in range(200)]
            assert [(await space.take(Parcel, timeout=60)).id for _ in writes] == list(range(200))
            await asyncio.gather(*writes)

    tries, write = [], WriteSet.write
    monkeypatch.setattr(WriteSet, "write", lambda *args: tries.append(1) or write(*args))
    asyncio.run(scenario())
    assert len(tries) <= 4 * 200


def test_a_router_looks_at_few_of_its_waiting_writes(monkeypatch):
    grid = Grid(random.Random(0), routers=1)

    async def scenario():
        admin = Caller(grid, "admin")
        await admin.call(Define(0, [Schema("Job", id="id")]))
        await admin.call(Regulate(0, "Job", pack({"capacity": 1})))
        commands = [Write(0, [Batch("Job", [pack({"id": id})])], None) for id in range(60)]
        writes = [asyncio.create_task(Caller(grid, str(id)).call(one)) for id, one in enumerate(commands)]
        for _ in writes:
            assert (await admin.call(Take(0, query("Job"), 1, None))).rows
        assert await asyncio.gather(*writes) == [1] * 60

    looks, most_room = [], PendingWrite.most_room
    monkeypatch.setattr(PendingWrite, "most_room", lambda *args: looks.append(1) or most_room(*args))
    asyncio.run(grid.run(scenario()))
    assert len(looks) <= 20 * 60
