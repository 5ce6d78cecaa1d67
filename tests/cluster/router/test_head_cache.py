"""A take queue trusts the heads that it knows only while nothing else has changed them, and asks no more than it
must."""

import asyncio
import os
import random
import signal
import time
from collections import Counter
from dataclasses import dataclass

import pytest

from space.cluster.participant.participant import Participant
from space.cluster.participant.version_counters import COUNTERS
from space.cluster.placement import Place
from space.cluster.router.router import Router
from space.journal.memory import NoJournal
from space.partition.partition import Partition
from space.server.launch.mapped_memory import MappedMemory, all_counters, create_shared_memory
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Bye, Claim, Define, Ending, Finish, Take, Write
from space.wire.coordination import Candidates
from space.wire.frames import Frame, Hello
from space_client import connect, entry
from tests.cluster.frame_counting import Peers
from tests.cluster.jobs import ids_in
from tests.support import eventually
from tests.support.direct import pid_of
from tests.support.raw import query

URGENT = "ORDER BY priority"


@entry(id="id", ordered=["priority"])
@dataclass
class Errand:
    id: int
    priority: int = 5


def random_step(rng, held):
    errand, limit, chosen = Errand(rng.randrange(300), rng.randrange(9)), rng.choice([1, 1, 4, 30]), rng.random()
    others = [Errand(rng.randrange(300), rng.randrange(9)) for _ in range(40)]

    def claim(space):
        held[space] += (claims := space.claim_many(Errand, URGENT, limit=limit))
        return [one.entry for one in claims]

    def end(space):
        if claims := held[space]:
            one = claims.pop(int(chosen * len(claims)))
            one.release() if limit == 1 else one.done()

    def swap(space):
        """Leaves as many entries as there were."""
        return space.take(Errand, "id = ?", others[0].id), space.write(errand)

    return rng.choice(
        [
            *[lambda space: space.take_many(Errand, URGENT, limit=limit)] * 4,
            *[claim, end] * 2,
            swap,
            lambda space: space.write(errand),
            lambda space: space.write_many(others),
            lambda space: space.take(Errand, "ORDER BY priority, id DESC"),
            lambda space: space.change(Errand, "id = ?", errand.id, set={"priority": errand.priority}),
            lambda space: space.clear(Errand, "priority = ? AND id < 30", errand.priority),
        ]
    )


def test_order_stays_exact_through_every_kind_of_change(space):
    rng = random.Random(0)
    with connect("memory:") as model:
        held = {space: [], model: []}
        for position in range(900):
            step = random_step(rng, held)
            assert step(space) == step(model), f"step {position}"


def test_an_entry_that_comes_due_goes_first(space):
    space.write_many([Errand(id) for id in range(100)])
    space.write(Errand(100, 0), delay=0.3)
    taken = [space.take(Errand, URGENT).id for _ in range(3)]
    time.sleep(0.3)
    assert 100 in [*taken, space.take(Errand, URGENT).id]


@pytest.mark.parametrize("where", ["ORDER BY size", "size < 5"])
def test_a_change_of_a_field_without_an_index_is_seen(space, where):
    space.define("Box", id="id")
    space.write_many([{"id": id, "size": 9 if id < 10 else 1} for id in range(20)], type="Box")
    assert [space.take("Box", where)["id"] for _ in range(3)] == [10, 11, 12]
    for id in range(3):
        space.change("Box", "id = ?", id, set={"size": 0})
        assert space.take("Box", where)["id"] == id


def test_more_types_than_version_counters(space):
    names = [f"Kind{number}" for number in range(COUNTERS + 2)]
    for name in names:
        space.define(name, id="id")
        space.write_many([{"id": id} for id in range(10, 30)], type=name)
        assert space.take(name, "ORDER BY id")["id"] == 10
    for id, name in enumerate(names):
        space.write({"id": -id}, type=name)
        assert space.take(name, "ORDER BY id")["id"] == -id


def test_what_a_partition_showed_does_not_outlast_it(start_server):
    server = start_server("--partitions", 2)
    with connect(server.address) as space:
        space.write_many([Errand(id) for id in range(50)])
        assert [space.take(Errand, URGENT).id for _ in range(5)] == list(range(5))
        for partition in range(2):
            os.kill(pid := pid_of(space, partition), signal.SIGKILL)
            eventually(lambda: pid_of(space, partition) != pid)  # noqa: B023
        space.write(Errand(50, 0))
        assert space.take(Errand, URGENT).id == 50


class Counted(Partition):
    def submit(self, link, frame):
        self.counts["offers"] += sum(isinstance(call, Candidates) for call in frame.calls)
        self.counts["frames"] += bool(frame.calls)
        super().submit(link, frame)


class Caller:
    congested = False

    def __init__(self, partitions, shared_memory):
        self.counts, self.replies, self.number = Counter(), asyncio.Queue(), 0
        places = [Place(at, partitions) for at in range(partitions)]
        peers = Peers(
            [Counted(NoJournal(), extension=Participant(place, MappedMemory(shared_memory, place))) for place in places]
        )
        peers.count, self.partitions = partitions, peers.partitions
        for partition in peers.partitions:
            partition.counts = self.counts
        self.router = Router(peers, all_counters(shared_memory, partitions))
        self.router.attach(self, Hello(client="caller"), False)

    def deliver(self, replies):
        for reply in replies:
            self.replies.put_nowait(reply)

    async def call(self, *commands):
        for command in commands:
            command.number = self.number = self.number + 1
        self.router.submit(self, Frame(list(commands), []))
        answers = {}
        while len(answers.keys() - {0}) < len(commands):
            self.router.step()
            answers.update([await self.replies.get()])
        return [answers[command.number] for command in commands]


@pytest.mark.parametrize("partitions", [2, 8])
def test_a_take_costs_one_frame_however_many_partitions_there_are(partitions):
    async def scenario():
        caller = Caller(partitions, shared_memory.fileno())
        await caller.call(Define(0, [Schema("Job", id="id")]))
        await caller.call(Write(0, [Batch("Job", [pack({"id": id}) for id in range(2000)])]))
        caller.counts.clear()
        for id in range(500):
            (claimed,) = await caller.call(Claim(0, query("Job")))
            assert ids_in(claimed) == [id]
            await caller.call(Finish(0, [Ending("Job", claimed.meta[0].hold, claimed.seqs)]))
        assert caller.counts["offers"] <= 6 * partitions
        assert caller.counts["frames"] <= 2 * 500 + caller.counts["offers"] + partitions
        caller.counts.clear()
        taken = await caller.call(*(Take(0, query("Job")) for _ in range(1000)))
        assert [id for entries in taken for id in ids_in(entries)] == list(range(500, 1500))
        assert caller.counts["frames"] <= 3 * partitions
        caller.router.close()

    with create_shared_memory(partitions) as shared_memory:
        asyncio.run(scenario())


def test_a_goodbye_gives_back_a_take_that_is_under_way():
    async def scenario():
        caller = Caller(2, shared_memory.fileno())
        await caller.call(Define(0, [Schema("Job", id="id")]))
        await caller.call(Write(0, [Batch("Job", [pack({"id": id}) for id in range(10)])]))
        caller.router.submit(caller, Frame([Take(100, query("Job"), 8)], []))
        while stored(caller) == 10:
            caller.router.step()
            await asyncio.sleep(0)
        await caller.call(Bye(0))
        assert stored(caller) == 10
        caller.router.close()

    def stored(caller):
        return sum(partition.engine.core.stored_entries for partition in caller.partitions)

    with create_shared_memory(2) as shared_memory:
        asyncio.run(scenario())
