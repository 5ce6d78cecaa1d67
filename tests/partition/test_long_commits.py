"""A commit in slices is whole wherever it is cut off, and lets calls on other types go on."""

import random

import pytest
from msgspec import msgpack

from space.cluster import restore
from space.engine.dump import dump_state
from space.engine.runtime import budget
from space.engine.writes import bulk_steps
from space.wire.commands import Begin, Commit, Count, Define, Query, Take, Write
from space_client.transport.conversation import PENDING, Call
from tests.simulation.model import Row
from tests.simulation.ops import SCHEMAS, batch
from tests.simulation.world import GRACE, Client, World

ITEMS, JOBS, LOGS = (msgpack.encode(Query(name, state="any")) for name in ("Item", "Job", "Log"))


class Committing(World):
    """A transaction has taken 5 Logs and written 20 Jobs, and the first of the Jobs have just been stored."""

    def __init__(self):
        super().__init__(random.Random(0), lossy=False)
        self.clients += [Client("committer"), Client("other")]
        self.ask(Define(0, list(SCHEMAS.values())))
        self.ask(Write(0, [batch("Log", rows(5), None, None, "replace")]))
        transaction = self.ask(Begin(0), 0)
        self.ask(Take(0, msgpack.encode(Query("Log")), 5, 0, transaction), 0)
        self.ask(Write(0, [batch("Job", rows(20), None, None, "replace")], 0, transaction), 0)
        self.commit = self.start(Commit(0, transaction), 0)
        while not self.space.catalog.tables["Job"].size:
            self.move()
        assert self.space.catalog.tables["Job"].size < 20

    def start(self, command, client=1):
        self.clients[client].conversation.start(call := Call(command), self.clock.now)
        return call

    def ask(self, command, client=1):
        call = self.start(command, client)
        self.settle()
        return call.answer


def rows(count):
    return [Row(id, 0, 0, None, id) for id in range(count)]


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr(bulk_steps, "BULK_MICROS", 50)
    monkeypatch.setattr(budget, "SLICE_MICROS", 1)
    return Committing()


def test_other_types_are_served_meanwhile_and_its_own_are_seen_whole(world):
    jobs, items = world.start(Count(0, JOBS)), world.start(Count(0, ITEMS))
    while items.answer is PENDING:
        world.move()
    assert (items.answer, jobs.answer) == (0, PENDING)
    world.settle()
    assert (world.commit.answer, jobs.answer, world.space.transactions.open) == (None, 20, {})


def test_it_is_finished_after_a_restart_and_its_clients_death(world):
    world.clients[0].away = True
    world.restart()
    world.clock.now += 2 * GRACE
    assert (world.ask(Count(0, JOBS)), world.ask(Count(0, LOGS))) == (20, 0)


def test_a_backup_has_all_of_it(world, monkeypatch):
    records = [world.partition._record(effects) for effects in dump_state(world.space)]
    monkeypatch.setattr(restore, "read_backup", lambda _: records)
    restored = restore.load(None, world.clock.now)
    assert [restored.catalog.tables[name].size for name in ("Job", "Log")] == [20, 0]
    assert not restored.transactions.open
