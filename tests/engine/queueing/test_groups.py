"""The entries of a group are handed out and finished in order, and only the first pays for a failure."""

from dataclasses import dataclass

import pytest
from msgspec import msgpack

from space.engine.storage import state_store
from space.wire import commands
from space.wire.commands import Claim, Ending, Finish, Read, Write
from space_client import Conflict, connect, entry
from tests.simulation.model import Row
from tests.simulation.ops import batch
from tests.simulation.scripted import JOBS, write
from tests.support import eventually
from tests.support.entries import background, ids

pytestmark = pytest.mark.interfaces


@entry(id="id", group="key", ordered=["priority"])
@dataclass
class Step:
    id: int
    key: str
    priority: int = 5


@entry(id="id", group="lane")
@dataclass
class Lap:
    id: int
    lane: int = 0


def test_the_query_chooses_among_the_heads_of_groups(space):
    space.write_many([Step(1, "a", 5), Step(2, "a", 1), Step(3, "b", 3), Step(4, "c", 9), Step(5, "c", 1)])
    urgent = space.snapshot(Step, "priority < 9")
    first, second = space.claim(urgent), space.claim(urgent)
    assert (first.entry.id, second.entry.id, space.claim(urgent)) == (3, 1, None)
    waiting = background(space.take, urgent, timeout=10)
    second.done()
    assert waiting.result(10).id == 2
    assert ids(space.read_many(Step)) == [4, 5]


def test_a_group_waits_for_a_back_off_but_not_for_the_dead(space):
    space.write_many(Step(id, "a") for id in range(3))
    space.claim(Step).fail("soon", delay=0.2)
    again = space.claim(Step, timeout=5)
    assert (again.entry.id, again.attempt) == (0, 2)
    again.fail("never", retry=False)
    space.write(Step(9, "a"), delay=0.01)
    eventually(lambda: space.count(Step) == 3)
    space.write(Step(3, "a"))
    space.revive(Step)
    assert [space.take(Step).id for _ in range(5)] == [1, 2, 9, 3, 0]


def test_a_batch_of_one_group_finishes_in_order_and_a_failure_frees_the_rest(space):
    space.regulate(Step, backoff=0)
    space.write_many(Step(id, "a") for id in range(4))
    claims = space.claim_many(Step, limit=3)
    with pytest.raises(Conflict, match="earlier"):
        claims[1].done()
    claims[0].done()
    claims[1].fail("no")
    eventually(lambda: claims[2].lost)
    assert [(claim.entry.id, claim.attempt) for claim in space.claim_many(Step)] == [(1, 2), (2, 1), (3, 1)]


def test_finishing_cannot_skip_the_middle_of_a_group(world):
    world.ask(write(1, 2, 3, type="Job"))
    held = world.ask(Claim(0, JOBS, 3))
    refusals = world.ask(Finish(0, [Ending("Job", held.meta[0].hold, held.seqs[::2])]))
    assert refusals.endings[0][1].code == "Conflict"


def test_only_the_first_of_a_group_pays_for_a_time_limit_whatever_its_class(world):
    for subs in ([0, 1], [1, 0]):
        rows = [Row(id, 0, 0, None, 0, sub) for id, sub in enumerate(subs)]
        world.ask(Write(0, [batch("Job", [row], None, None, "replace") for row in rows]))
        world.ask(Claim(0, JOBS, 2, 0, 1.0))
        world.clock.now += 1
        every = msgpack.encode(commands.Query("Job", state="any"))
        assert [meta.attempts for meta in world.ask(Read(0, every, None, meta=True)).meta] == [1, 0]
        world.ask(commands.Clear(0, every))


def test_only_the_first_of_a_group_pays_wherever_a_slice_ends(monkeypatch):
    monkeypatch.setattr(state_store, "SLICE_ENTRIES", 1)
    with connect("memory:") as space:
        space.regulate(Lap, backoff=0)
        space.write_many([Lap(1), Lap(2)])
        space.claim(Lap).fail("no", retry=False)
        space.revive(Lap)  # The older entry is now the later of its group.
        assert [claim.entry.id for claim in space.claim_many(Lap, time_limit=0.05)] == [2, 1]
        eventually(lambda: space.count(Lap) == 2)
        assert [space.status(Lap, id).attempt for id in (2, 1)] == [1, 0]
