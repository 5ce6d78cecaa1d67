"""What only a subscription across partitions can get wrong. `test_subscribe.py` runs on four partitions too."""

import random
import time
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from space_client import connect, entry
from tests.cluster.processes import children_of
from tests.support import eventually
from tests.support.three_nodes import Cluster


@entry(id="id", ordered=["priority"])
@dataclass
class Chore:
    id: int
    priority: int = 0
    tenant: str = "a"


@entry(group="key")
@dataclass
class Heartbeat:
    key: int
    step: int = 0


@dataclass
class Signal:
    number: int


@pytest.fixture
def space(partitioned_server):
    with connect(partitioned_server.address) as space:
        yield space
    with connect(partitioned_server.address) as space:
        for schema in sorted(space.describe(), key=lambda schema: -len(schema.bases)):
            space.drop_type(schema.name)


def dealt(subscription):
    return list(iter(subscription.poll, None))


def random_history(space, seed, rules):
    """All members poll after each step, since when an entry is dealt decides to whom."""
    rng, members, claims, history = random.Random(seed), {}, [], []
    space.regulate(Chore, **rules)
    urgent = space.snapshot(Chore, "ORDER BY priority")
    space.write_many([Chore(-id, rng.randrange(3), rng.choice("ab")) for id in range(1, 25)])
    for step in range(100):
        name, action = rng.choice("abc"), rng.random()
        if action < 0.25:
            space.write(Chore(step, rng.randrange(3), rng.choice("ab")))
        elif name not in members:
            members[name] = space.subscribe(urgent, member=name, depth=rng.choice([1, 2, 9]))
        elif action < 0.3:
            members.pop(name).close()
            space.count(Chore)  # closing does not wait
        elif claims:
            claim = claims.pop(rng.randrange(len(claims)))
            claim.done() if action < 0.9 else claim.release()
        for name, member in members.items():
            claims += (new := dealt(member))
            history += [(step, name, claim.entry) for claim in new]
    return history


@pytest.mark.parametrize("rules", [{}, {"concurrency": 5}, {"concurrency": 3, "per": "tenant"}], ids=str)
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(1, 20))])
def test_members_are_dealt_exactly_what_one_partition_would_deal(space, seed, rules):
    with connect("memory:") as model:
        assert random_history(space, seed, rules) == random_history(model, seed, rules)


def test_a_deep_subscription_keeps_the_order_of_the_query(space):
    chores = [Chore(id, id % 7) for id in range(3000)]
    space.write_many(chores)
    with space.subscribe(space.snapshot(Chore, "ORDER BY priority"), member="a", depth=2500) as claims:
        assert [claim.entry for claim in dealt(claims)] == sorted(chores, key=lambda chore: chore.priority)[:2500]


def test_entries_are_dealt_to_a_member_that_is_not_asking(space):
    with space.subscribe(Chore, member="a", depth=5):
        space.write_many(map(Chore, range(20)))
        eventually(lambda: space.read_many(Chore, state="held") == list(map(Chore, range(5))))


def test_groups_are_evened_out_over_the_whole_space_and_then_stay(space):
    def owners(step):
        space.write_many(Heartbeat(key, step) for key in range(6))
        found = {}
        for name, member in members.items():
            for claim in dealt(member):
                found[claim.entry.key] = name
                claim.done()
        return found

    members = {"a": space.subscribe(Heartbeat, member="a")}
    before = owners(0)
    for step, name in enumerate("bc", 1):
        members[name] = space.subscribe(Heartbeat, member=name)
        after = owners(step)
        assert sorted(after.values()) == sorted([*members] * (6 // len(members)))
        assert all(after[key] in (before[key], name) for key in range(6))
        assert (before := owners(step)) == after


def test_a_rate_holds_for_all_members_together(space):
    space.regulate(Chore, rate=50)
    space.write_many(map(Chore, range(30)))
    started = time.monotonic()
    members = [space.subscribe(Chore, member=name, depth=15) for name in "ab"]
    assert sorted(member.poll(timeout=30).entry.id for member in members for _ in range(15)) == list(range(30))
    assert time.monotonic() - started >= (30 - 4) / 50


def test_a_subscription_follows_a_type_that_comes_to_be_spread(space):
    space.write(Signal(-1))
    with space.subscribe("Signal", member="a", depth=20) as claims:
        assert claims.poll().entry == {"number": -1}

        @entry(routing="number")
        @dataclass
        class Flare(Signal):
            pass

        space.write_many(map(Flare, range(8)))
        assert sorted(claims.poll(timeout=30).entry["number"] for _ in range(8)) == list(range(8))


def test_each_entry_comes_once_and_in_order_through_kills(start_server):
    server, rng, seen = start_server("--partitions", 3), random.Random(0), {key: [] for key in range(9)}
    with connect(server.address, retry_for=120) as space, space.subscribe(Heartbeat, member="a", depth=4) as claims:
        space.write_many(Heartbeat(key, step) for step in range(8) for key in seen)
        for count in range(72):
            claim = claims.poll(timeout=60)
            if count in (20, 40):
                rng.choice(children_of(server)).kill()
            assert space.count(Heartbeat, state="held") <= 4
            claim.done()
            seen[claim.entry.key].append(claim.entry.step)
        assert space.count(Heartbeat, state="any") == 0
    assert seen == {key: list(range(8)) for key in seen}
    assert "Traceback" not in server.log and "ERROR space.cluster" not in server.log


@pytest.mark.soak
@pytest.mark.timeout(300)
def test_members_at_different_nodes_are_dealt_to_in_turn_and_share_a_name(tmp_path):
    with Cluster(tmp_path) as cluster, ExitStack() as stack:
        spaces = [stack.enter_context(connect(node.address)) for node in cluster.nodes]
        members = [space.subscribe(Chore, member=name) for space, name in zip(spaces, "abc")]
        copies = spaces[1].subscribe(Chore, member="a")
        for id in range(9):
            spaces[0].write(Chore(id))
        assert [[claim.entry.id for claim in dealt(one)] for one in members] == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
        assert [(claim.entry.id, claim.read_only) for claim in dealt(copies)] == [(0, True), (3, True), (6, True)]
