"""A subscription with many members: each group keeps to one, and a deal looks at few of them."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass

import pytest

from space.cluster.participant.shared_broker import SharedBroker
from space.engine.queueing.dequeue import Dequeue
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Collect, Define, Subscribe, Write
from space_client import connect, entry
from tests.support import eventually
from tests.support.raw import query
from tests.support.routers import Caller, Grid


@dataclass
class Event:
    key: int
    step: int = 0


@entry(group="key")
@dataclass
class Ordered(Event):
    pass


@pytest.mark.parametrize("partitions", [1, 4])
def test_groups_keep_their_order_and_owner_as_many_members_come_and_go(request, partitions):
    address = "memory:" if partitions == 1 else request.getfixturevalue("partitioned_server").address
    rng = random.Random(0)
    with connect(address) as space:
        space.define(Ordered)
        members = {f"m{n}": space.subscribe(Event, member=f"m{n}", depth=1) for n in range(20)}
        for phase in range(2):
            space.write_many([*(Ordered(key, step) for step in range(2) for key in range(24)), Event(-1), Event(-2)])
            seen = []
            while len(seen) < 50:
                before = len(seen)
                for name in rng.sample(list(members), len(members)):
                    if claim := members[name].poll():
                        claim.done()
                        seen.append((name, claim.entry))
                assert len(seen) > before
            owners = {one.key: name for name, one in seen if one.key >= 0}
            for key, owner in owners.items():
                assert [(name, one.step) for name, one in seen if one.key == key] == [(owner, 0), (owner, 1)]
            assert max(Counter(owners.values()).values()) <= 3
            members.pop(f"m{phase}").close()
            members |= {f"late{phase}{n}": space.subscribe(Event, member=f"late{phase}{n}", depth=1) for n in range(3)}
        space.drop_type(Event)


def test_a_large_backlog_is_shared_with_a_member_that_joins_and_taken_over_when_it_leaves():
    with connect("memory:") as space:
        first = space.subscribe(Ordered, member="first", depth=1)
        space.write_many(map(Ordered, range(8000)))
        assert first.poll(timeout=30).entry.key == 0
        with space.subscribe(Ordered, member="second", depth=8000) as second:
            assert second.poll(timeout=30)
            assert 3000 < space.count(Ordered, state="held") < 5000
        with space.subscribe(Ordered, member="third", depth=8000) as third:
            first.close()
            eventually(lambda: space.count(Ordered, state="held") >= 7999)
            assert third.poll()


@pytest.mark.parametrize("kind", [Event, Ordered])
def test_a_deal_tries_few_members(monkeypatch, kind):
    with connect("memory:") as space:
        members = [space.subscribe(kind, member=f"m{n:03}") for n in range(100)]
        tries, begin = [], Dequeue.__init__
        monkeypatch.setattr(Dequeue, "__init__", lambda *args: tries.append(1) or begin(*args))
        for key, member in enumerate(members):
            space.write(kind(key))
            member.poll().done()
        assert len(tries) <= 8 * 100


@pytest.mark.parametrize("roles", [{"routing": "key"}, {"group": "key"}])
def test_a_poll_tells_of_few_members(monkeypatch, roles):
    grid, told, status = Grid(random.Random(0), routers=1), [], SharedBroker._status

    async def scenario():
        caller = Caller(grid, "caller")
        await caller.call(Define(0, [Schema("Job", **roles)]))
        members = [await caller.call(Subscribe(0, query("Job"), f"m{n:02}", 1, True)) for n in range(40)]
        monkeypatch.setattr(SharedBroker, "_status", lambda *args: told.append(1) or status(*args))
        await caller.call(Write(0, [Batch("Job", [pack({"key": 0})])]))
        assert (await caller.call(Collect(0, members[0].id, [0] * 3, [], None))).rows

    asyncio.run(grid.run(scenario()))
    assert 0 < len(told) < 10
