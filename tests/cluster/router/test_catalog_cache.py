"""No call is routed by a catalog that was replaced before it began, and none goes on waiting in the wrong place."""

import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from space.cluster.participant.handlers import catalog_leases
from space.cluster.router import catalog_cache
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Claim, Count, Define, Regulate, Write
from space_client import entry
from tests.support import eventually
from tests.support.raw import query
from tests.support.routers import Caller, Grid, Wire

JOBS = [Batch("Job", [pack({"id": id}) for id in range(9)])]


@pytest.fixture
def grid(monkeypatch):
    monkeypatch.setattr(catalog_leases, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(catalog_cache, "TRUST_SECONDS", 0.27)
    return Grid(random.Random(0))


def caller_at(grid, at):
    return Caller(SimpleNamespace(rng=grid.rng, nodes=[grid.nodes[at]]), f"caller {at}")


def deafen(node):
    """The router's own conversation with the last partition hears nothing, until the function it gives is called."""
    upstream = node.router._state.control._conversations[node.count - 1].upstreams[node.count - 1]
    late, received = [], upstream.received
    upstream.received = late.extend

    def hear():
        upstream.received = received
        received(late)

    return hear


def test_a_rule_holds_at_a_router_that_hears_of_it_late(grid):
    async def scenario():
        one, other = caller_at(grid, 0), caller_at(grid, 1)
        await one.call(Define(0, [Schema("Job", id="id")]))
        await other.call(Write(0, JOBS))
        hear = deafen(grid.nodes[1])
        await one.call(Regulate(0, "Job", pack({"concurrency": 1})))
        asyncio.get_running_loop().call_later(0.2, hear)
        claims = [await other.call(Claim(0, query("Job", f"id = {id}"))) for id in range(9)]
        assert [claim is not None for claim in claims] == [True] + [False] * 8

    asyncio.run(grid.run(scenario()))


def test_a_new_subclass_is_counted_at_a_router_that_hears_of_it_late(grid):
    async def scenario():
        one, other = caller_at(grid, 0), caller_at(grid, 1)
        await one.call(Define(0, [Schema("Base")]))
        assert await other.call(Count(0, query("Base"))) == 0
        hear = deafen(grid.nodes[1])
        await one.call(Define(0, [Schema("Job", bases=("Base",), id="id")]))
        await one.call(Write(0, JOBS))
        asyncio.get_running_loop().call_later(0.2, hear)
        assert await other.call(Count(0, query("Base"))) == 9

    asyncio.run(grid.run(scenario()))


def test_any_partition_can_grant_a_catalog_lease(grid):
    async def scenario():
        caller = caller_at(grid, 0)
        await caller.call(Define(0, [Schema("Job", id="id")]))
        await caller.call(Write(0, JOBS))
        deafen(grid.nodes[0])
        await asyncio.sleep(0.3)
        assert await caller.call(Count(0, query("Job"))) == 9

    asyncio.run(grid.run(scenario()))


def test_a_change_does_not_wait_out_the_lease_of_a_router_that_listens(grid, monkeypatch):
    monkeypatch.setattr(catalog_leases, "LEASE_SECONDS", 1000)

    async def scenario():
        one, other = caller_at(grid, 0), caller_at(grid, 1)
        await one.call(Define(0, [Schema("Job", id="id")]))
        for paused in (True, False, True):
            await one.call(Regulate(0, "Job", pack({"paused": paused})))
            await other.call(Write(0, JOBS))
            assert (await other.call(Claim(0, query("Job"))) is None) == paused

    asyncio.run(grid.run(scenario()))


def waiters(space, name):
    return space.stats()["types"][name]["waiters"]


@pytest.mark.parametrize("paused", [False, True])
def test_waiting_claims_are_held_to_a_new_concurrency(space, paused):
    jobs = [{"id": id} for id in range(8)]
    space.define("Job", id="id")
    space.regulate("Job", paused=paused)
    space.write_many(jobs if paused else [], type="Job")
    with ThreadPoolExecutor(8) as threads:
        claims = [threads.submit(space.claim, "Job", "id = ?", id, timeout=60) for id in range(8)]
        eventually(lambda: waiters(space, "Job") == 8)
        space.regulate("Job", concurrency=1, paused=False)
        space.write_many([] if paused else jobs, type="Job")
        while claims:
            eventually(lambda: any(claim.done() for claim in claims))
            assert space.count("Job", state="held") == 1
            claims.pop([claim.done() for claim in claims].index(True)).result().done()


def test_a_waiting_take_finds_a_subclass_that_is_spread_later(space):
    @dataclass
    class Animal:
        number: int

    space.count(Animal)
    with ThreadPoolExecutor(8) as threads:
        takers = [threads.submit(space.take, "Animal", timeout=60) for _ in range(8)]
        eventually(lambda: waiters(space, "Animal") == 8)

        @entry(id="number")
        @dataclass
        class Bird(Animal):
            pass

        space.write_many([Bird(number) for number in range(8)])
        assert sorted(taker.result(30)["number"] for taker in takers) == list(range(8))


@pytest.mark.parametrize("rule", [{"concurrency": 1}, {"rate": 0.001}])
@pytest.mark.parametrize("where", ["id = {}", "id >= 0"])
def test_a_pause_that_ends_with_a_new_rule_lets_no_waiter_pass_it(grid, rule, where):
    async def scenario():
        admin = caller_at(grid, 0)
        await admin.call(Define(0, [Schema("Job", id="id")]))
        await admin.call(Regulate(0, "Job", pack({"paused": True})))
        await admin.call(Write(0, JOBS))
        callers = [Caller(SimpleNamespace(rng=grid.rng, nodes=[grid.nodes[1]]), str(id)) for id in range(9)]
        calls = [one.call(Claim(0, query("Job", where.format(one.name)), 1, None)) for one in callers]
        claims = list(map(asyncio.create_task, calls))
        await asyncio.sleep(0.1)
        hear = deafen(grid.nodes[1])
        await admin.call(Regulate(0, "Job", pack({"paused": False, **rule})))
        hear()
        await asyncio.wait(claims, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0.2)
        assert sum(claim.done() for claim in claims) == 1

    asyncio.run(grid.run(scenario()))


def rules_in(grid):
    return {space.catalog.rules(space.catalog.tables["Job"]) for space in grid.spaces}


@pytest.mark.parametrize("partition", [1, 2])
def test_a_change_that_is_overtaken_leaves_all_partitions_with_the_same_rules(grid, monkeypatch, partition):
    late, send = [], Wire.send

    def hold_back_the_first_change(wire, frame):
        if not late and wire.partition is grid.partitions[partition] and any(call.mutates for call in frame.calls):
            late.extend([wire, frame])
        else:
            send(wire, frame)

    async def scenario():
        one, other = caller_at(grid, 0), caller_at(grid, 1)
        await one.call(Define(0, [Schema("Job", id="id")]))
        monkeypatch.setattr(Wire, "send", hold_back_the_first_change)
        overtaken = asyncio.create_task(one.call(Regulate(0, "Job", pack({"max_attempts": 1}))))
        while not late:
            await asyncio.sleep(0.001)
        await other.call(Regulate(0, "Job", pack({"max_attempts": 2})))
        send(*late)
        await overtaken
        assert [rules.max_attempts for rules in rules_in(grid)] == [2]

    asyncio.run(grid.run(scenario()))


def test_a_change_is_finished_if_its_router_and_its_client_die(grid):
    def die_halfway():
        if len(grid.nodes) > 1 and len(rules_in(grid)) > 1:
            regulating.cancel()
            grid.nodes.pop(0).die()

    async def scenario():
        nonlocal regulating
        doomed = caller_at(grid, 0)
        await doomed.call(Define(0, [Schema("Job", id="id")]))
        grid.check = die_halfway
        regulating = asyncio.create_task(doomed.call(Regulate(0, "Job", pack({"paused": True}))))
        await asyncio.wait([regulating])
        assert regulating.cancelled()
        async with asyncio.timeout(10):
            while [rules.paused for rules in rules_in(grid)] != [True]:
                await asyncio.sleep(0.05)

    regulating = None
    asyncio.run(grid.run(scenario()))
