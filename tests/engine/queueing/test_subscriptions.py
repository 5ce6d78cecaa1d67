"""A subscription shares entries among its members, keeps each group in order, and outlasts deaths and restarts."""

import asyncio
import random
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pytest

from space_client import HoldLost, Lagged, QueryError, aio, connect, entry
from tests.engine.samples import Chore

pytestmark = pytest.mark.interfaces("blocking-embedded", "blocking-4 partitions")


@entry(group="key")
@dataclass
class Sample:
    key: str
    step: int


@entry(routing="number")
@dataclass
class Loose:
    number: int


@pytest.fixture(params=[1, 4])
def server(request, start_server):
    return start_server("--partitions", request.param)


def finish_all(subscription):
    entries = []
    while claim := subscription.poll():
        claim.done()
        entries.append(claim.entry)
    return entries


DYING_MEMBER = """
import os, sys
from space_client import connect
claims = connect(sys.argv[1]).subscribe("Sample", member="doomed")
print(next(claims).entry["step"], flush=True)
os._exit(1)
"""


def test_each_group_sticks_to_one_member_and_keeps_its_order(space):
    members = [space.subscribe(Sample, member=name) for name in "abc"]
    space.write_many(Sample(f"k{key}", step) for step in range(5) for key in range(30))
    got = [finish_all(member) for member in members]
    keys = [{sample.key for sample in samples} for samples in got]
    assert sum(map(len, keys)) == 30
    assert all(8 <= len(own) <= 12 for own in keys)
    for samples, own in zip(got, keys):
        assert all([sample.step for sample in samples if sample.key == key] == [0, 1, 2, 3, 4] for key in own)


@pytest.mark.parametrize("sticky", [True, False])
def test_ungrouped_entries_are_dealt_in_turn(space, sticky):
    members = [space.subscribe(Loose, member=name, sticky=sticky) for name in "abc"]
    for number in range(9):
        space.write(Loose(number))
    assert [[loose.number for loose in finish_all(member)] for member in members] == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_without_stickiness_a_group_goes_round_in_order(space):
    members = [space.subscribe(Sample, member=name, sticky=False) for name in "ab"]
    space.write_many(Sample("k", step) for step in range(4))
    assert [finish_all(members[turn % 2]) for turn in range(4)] == [[Sample("k", step)] for step in range(4)]


def test_depth_bounds_what_a_member_has_unfinished(space):
    claims = space.subscribe(Loose, member="a", depth=3)
    space.write_many(map(Loose, range(10)))
    first = [claims.poll() for _ in range(3)]
    assert claims.poll(timeout=0.05) is None
    assert space.count(Loose, state="held") == 3
    first[1].done()
    assert claims.poll().entry == Loose(3)
    with pytest.raises(QueryError, match="depth"):
        space.subscribe(Loose, member="a", depth=0)


def test_closing_gives_back_only_what_was_not_produced(space):
    claims = space.subscribe(Loose, member="a")
    space.write_many(map(Loose, range(3)))
    claim = claims.poll()
    claims.close()
    assert space.read_many(Loose) == [Loose(1), Loose(2)]
    claim.done()
    assert space.claim(Loose).attempt == 1


def test_a_shared_name_gets_copies_and_inherits_the_entries(space):
    first, second = (space.subscribe(Loose, member="a") for _ in range(2))
    space.write_many([Loose(1), Loose(2)])
    copy = second.poll()
    assert (copy.entry, copy.read_only, copy.lost) == (Loose(1), True, False)
    with pytest.raises(HoldLost, match="read-only"):
        copy.write(Loose(9))
    copy.done()
    assert space.count(Loose, state="held") == 2
    first.poll().done()
    first.close()
    assert [(claim.entry, claim.read_only) for claim in iter(second.poll, None)] == [
        (Loose(2), True),
        (Loose(2), False),
    ]


def test_a_pattern_covers_types_defined_later(space):
    claims = space.subscribe("Shape*", member="a")
    for name in ("ShapeRound", "Other", "ShapeFlat"):
        space.define(name)
        space.write({"of": name}, type=name)
    assert finish_all(claims) == [{"of": "ShapeRound"}, {"of": "ShapeFlat"}]


def test_rules_apply_to_subscribers(space):
    space.regulate(Loose, paused=True)
    claims = space.subscribe(space.snapshot(Loose, "number > ?", 0), member="a")
    space.write_many(map(Loose, range(3)))
    assert claims.poll() is None
    space.regulate(Loose, paused=False, rate=20)
    assert [claims.poll(timeout=5).entry.number for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(3, 30))])
def test_members_come_and_go_and_nothing_is_lost_or_reordered(space, seed):
    rng = random.Random(seed)
    space.regulate(Sample, backoff=0, max_attempts=1000)
    members, open_claims, written, finished = {}, [], defaultdict(int), defaultdict(list)
    for _ in range(600):
        name, action = rng.choice("abcd"), rng.random()
        if action < 0.3:
            key = f"k{rng.randrange(8)}"
            space.write(Sample(key, written[key]))
            written[key] += 1
        elif name not in members:
            members[name] = space.subscribe(Sample, member=name, depth=rng.randint(1, 3))
        elif action < 0.35:
            members.pop(name).close()
        elif action < 0.7 and (claim := members[name].poll()):
            assert claim.entry.key not in {other.entry.key for other in open_claims}
            open_claims.append(claim)
        elif open_claims:
            claim = open_claims.pop(rng.randrange(len(open_claims)))
            if rng.random() < 0.2:
                claim.fail("again")
            else:
                claim.done()
                finished[claim.entry.key].append(claim.entry.step)
    for claim in open_claims:
        claim.release()
    for member in members.values():
        member.close()
    for sample in finish_all(space.subscribe(Sample, member="last")):
        finished[sample.key].append(sample.step)
    assert finished == {key: list(range(count)) for key, count in written.items()}


def test_a_dead_members_groups_move_in_order(server):
    with connect(server.address) as space:
        space.write_many(Sample("k", step) for step in range(3))
        child = subprocess.run([sys.executable, "-c", DYING_MEMBER, server.address], capture_output=True, text=True)
        assert child.stdout == "0\n"
        claims = space.subscribe(Sample, member="heir")
        claim = claims.poll(timeout=30)
        assert (claim.entry.step, claim.redelivered, claim.attempt) == (0, True, 1)
        claim.done()
        assert [sample.step for sample in finish_all(claims)] == [1, 2]


def test_a_subscription_and_its_holds_outlast_a_restart(server):
    async def scenario():
        async with aio.connect(server.address) as space, space.subscribe(Loose, member="a", depth=2) as claims:
            await space.write_many(map(Loose, range(4)))
            seen = []
            async for claim in claims:
                if not seen:
                    server.kill()
                    await asyncio.to_thread(server.start)
                await claim.done()
                seen.append(claim.entry.number)
                if len(seen) == 4:
                    return seen, await space.count(Loose, state="any")

    assert asyncio.run(scenario()) == ([0, 1, 2, 3], 0)


@pytest.mark.parametrize("behind", [False, True])
def test_a_restart_that_loses_copies_says_so(server, behind):
    with connect(server.address) as space:
        holder, mirror = (space.subscribe(Loose, member="a") for _ in range(2))
        space.write(Loose(1))
        holder.poll(timeout=10).done()
        if not behind:
            assert mirror.poll(timeout=10).entry == Loose(1)
        server.kill()
        server.start()
        space.write(Loose(2))
        if behind:
            with pytest.raises(Lagged, match="restarted"):
                mirror.poll(timeout=10)
        else:
            assert mirror.poll(timeout=10).entry == Loose(2)


def test_the_example_moves_a_leavers_colours():
    command = [sys.executable, "-m", "examples.work_broker"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[3]).stdout
    before, after = output.split("right has left\n")
    assert "right:" in before and "right:" not in after
    assert before.count("step:") == after.count("step:") == 12


@pytest.mark.interfaces
@pytest.mark.parametrize("terms", [{"depth": 2**70}, {"depth": 100_001}, {"member": "x" * 257}])
def test_a_subscription_past_a_limit_is_refused(space, terms):
    with pytest.raises(QueryError, match="at most"):
        space.subscribe(Chore, **({"member": "one"} | terms))
