"""The rules of the whole space hold, and nothing waits for ever, while partitions restart in the middle of rounds."""

import asyncio
import random

import pytest

from space.cluster.participant.handlers import catalog_leases
from space.cluster.participant.participant import Participant
from space.cluster.placement import Place
from space.journal import Journal
from space.partition.partition import Partition
from space.wire.codec.schema import Schema
from space.wire.commands import Claim, Collect, Ending, Finish, Subscribe, Take, Write
from space.wire.results import spread
from tests.cluster.jobs import SEEDS, ids_in, regulated, rows, tables
from tests.support.raw import query
from tests.support.routers import Caller, Grid

JOBS = 30
FRAMES_PER_RESTART = 120


class ListJournal(Journal):
    durable = True

    def __init__(self, records=()):
        self.records = list(records)

    def replay(self):
        return enumerate(self.records, 1)

    def append(self, record):
        self.records.append(record)
        return len(self.records)


class RestartingGrid(Grid):
    """Restarts a partition, most often the coordinator's, where a `Grid` would kill a router."""

    def __init__(self, rng, check):
        super().__init__(rng, check=check)
        self.journals = [ListJournal() for _ in self.partitions]
        for at in range(len(self.partitions)):
            self.restart(at)

    def kill_a_router(self):
        self.restart(self.rng.choice([0, 0, 1, 2]))

    def restart(self, at):
        """Frames that are on their way still reach the old partition, which has only a copy of the journal."""
        wires = list(self.partitions[at].engine.sessions)
        self.journals[at] = ListJournal(self.journals[at].records)
        self.partitions[at] = Partition(self.journals[at], extension=Participant(Place(at, len(self.partitions))))
        self.spaces[at] = self.partitions[at].engine.space
        for wire in wires:
            if wire.node.alive:
                wire.listener.dropped()


@pytest.fixture(autouse=True)
def short_catalog_leases(monkeypatch):
    monkeypatch.setattr(catalog_leases, "LEASE_SECONDS", 0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_concurrency_is_never_passed(seed):
    finished = []

    async def work(caller, order):
        while len(finished) < JOBS:
            if held := await caller.call(Claim(0, query("Job", order), 1, 0.02)):
                assert await caller.call(Finish(0, [Ending("Job", held.meta[0].hold, held.seqs)])) is None
                finished.extend(ids_in(held))

    def check():
        assert sum(len(table.meta) for table in tables(grid)) <= 1

    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=1)
        await grid.run(admin.call(Write(0, rows("Job", range(JOBS)))))
        workers = [work(Caller(grid, str(at)), order) for at, order in enumerate([None, "ORDER BY id DESC"] * 2)]
        await grid.run(asyncio.gather(*workers), FRAMES_PER_RESTART)
        assert sorted(finished) == list(range(JOBS))

    grid = RestartingGrid(random.Random(seed), check)
    asyncio.run(scenario())


@pytest.mark.parametrize("seed", SEEDS)
def test_waiting_writes_all_get_through_a_capacity(seed):
    async def write(caller, first):
        for id in range(first, JOBS, 6):
            assert await caller.call(Write(0, rows("Job", [id, id + 1]), None)) == 2

    async def take(caller):
        return [id for _ in range(JOBS) for id in ids_in(await caller.call(Take(0, query("Job"), 1, None)))]

    def check():
        assert sum(table.size for table in tables(grid)) <= 4

    async def scenario():
        await regulated(grid, Schema("Job", routing="id"), capacity=4)
        writers = [write(Caller(grid, str(first)), first) for first in (0, 2, 4)]
        taken, *_ = await grid.run(asyncio.gather(take(Caller(grid, "taker")), *writers), FRAMES_PER_RESTART)
        assert sorted(taken) == list(range(JOBS))

    grid = RestartingGrid(random.Random(seed), check)
    asyncio.run(scenario())


@pytest.mark.parametrize("seed", SEEDS)
def test_members_are_dealt_every_entry_under_a_concurrency(seed):
    finished = []

    async def member(caller):
        subscribed = await caller.call(Subscribe(0, query("Job"), caller.name, 2))
        cursor = [0] * subscribed.partitions
        while len(finished) < JOBS:
            if entries := await caller.call(Collect(0, subscribed.id, list(cursor), [], 0.02)):
                for seq, meta in zip(entries.seqs, spread(entries.meta, len(entries.seqs))):
                    cursor[meta.hold % len(cursor)] = meta.hold
                    assert await caller.call(Finish(0, [Ending("Job", meta.hold, [seq])])) is None
                finished.extend(ids_in(entries))

    def check():
        assert sum(len(table.meta) for table in tables(grid)) <= 3

    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), concurrency=3)
        await grid.run(admin.call(Write(0, rows("Job", range(JOBS)))))
        await grid.run(asyncio.gather(*(member(Caller(grid, name)) for name in "abc")), FRAMES_PER_RESTART)
        assert sorted(finished) == list(range(JOBS))

    grid = RestartingGrid(random.Random(seed), check)
    asyncio.run(scenario())
