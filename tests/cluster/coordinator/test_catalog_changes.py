"""A change to the types reaches every partition or none, whoever dies, and touches no other type."""

import asyncio
import random
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest

from space.cluster.participant.handlers import catalog_changes, catalog_leases
from space.engine.storage.catalog import declared
from space.engine.storage.table import Table
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Claim, Define, DropIndex, DropType, Regulate, Write
from space.wire.results import Entries, Failure
from space_client import Conflict
from tests.support import eventually
from tests.support.raw import query
from tests.support.routers import Caller, Grid

BASE = Schema("Base", hashed=(("k",),))
SUB = Schema("Sub", bases=("Base",), id="id")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(catalog_leases, "LEASE_SECONDS", 0.05)
    monkeypatch.setattr("space.cluster.router.catalog_cache.TRUST_SECONDS", 0.045)
    monkeypatch.setattr("space.cluster.router.catalog_cache.RETRY_SECONDS", 0.005)
    monkeypatch.setattr("space.cluster.coordinator.catalog_changes.SWEEP_SECONDS", 0.01)
    monkeypatch.setattr(catalog_changes, "CHECK_SECONDS", 0.005)
    monkeypatch.setattr(catalog_changes, "RESEND_SECONDS", 0.01)


def caller_at(grid, at, name):
    return Caller(SimpleNamespace(rng=grid.rng, nodes=[grid.nodes[at]]), name)


def catalogs(grid):
    return [
        {topic: dict(space.core.system_rows[topic]) for topic in catalog_leases.CATALOG_TOPICS} for space in grid.spaces
    ]


async def settled(grid):
    async with asyncio.timeout(20):
        while grid.busy or grid.spaces[0].core.system_rows[catalog_changes.CHANGE_TOPIC]:
            await asyncio.sleep(0.005)
    first, *others = catalogs(grid)
    assert all(other == first for other in others)


CHANGES = {
    "define": lambda: Define(0, [BASE, SUB]),
    "a broken unique index": lambda: Define(0, [Schema("Job", routing="id", unique=(("id",),))]),
    "regulate": lambda: Regulate(0, "Base", pack({"concurrency": 7})),
    "drop_index": lambda: DropIndex(0, "Base", ("k",)),
    "drop_type": lambda: DropType(0, "Job"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_finished_or_undone_at_whichever_frame_its_router_and_client_die(change):
    async def scenario(grid, frames):
        def die_in_time():
            nonlocal frames
            frames -= bool(grid.busy)
            if frames < 0 and not call.done() and len(grid.nodes) > 1:
                call.cancel()
                grid.nodes.pop(0).die()

        doomed, other = caller_at(grid, 0, "doomed"), caller_at(grid, 1, "other")
        await doomed.call(Define(0, [BASE, Schema("Job", routing="id")]))
        await doomed.call(Regulate(0, "Base", pack({"concurrency": 5})))
        await doomed.call(Write(0, [Batch("Base", [pack({"k": 1})]), Batch("Job", [pack({"id": twin})] * 2)]))
        call = asyncio.create_task(doomed.call(CHANGES[change]()))
        grid.check = die_in_time
        await asyncio.wait([call])
        await settled(grid)
        assert isinstance(await other.call(Claim(0, query("Base"))), Entries)
        assert not any(table.uniques for space in grid.spaces for table in space.catalog.tables.values())
        return not call.cancelled()

    for frames in count():
        grid, twin = Grid(random.Random(frames), partitions=4), frames
        if asyncio.run(grid.run(scenario(grid, frames))):
            break
    assert frames >= 2


@pytest.mark.parametrize("seed", range(6))
def test_drops_and_definitions_that_race_leave_one_catalog(seed):
    grid = Grid(random.Random(seed))

    async def meddle(name):
        caller = Caller(grid, name)
        for _ in range(8):
            make = grid.rng.choice([*CHANGES.values(), lambda: DropType(0, "Base"), CHANGES["define"]])
            answer = await caller.call(make())
            assert not isinstance(answer, Failure) or answer.code == "SchemaError"

    async def scenario():
        await asyncio.gather(*map(meddle, "abc"))
        await settled(grid)
        for node in grid.nodes:
            await (catalog_cache := node.router._state.catalog_cache).refresh()
            shown, own = catalog_cache.space.catalog, grid.spaces[0].catalog
            assert {name: declared(table.schema) for name, table in shown.tables.items()} == {
                name: declared(table.schema) for name, table in own.tables.items()
            }

    asyncio.run(grid.run(scenario()))


@pytest.mark.parametrize("twin", range(6))
def test_a_unique_index_that_one_partition_refuses_is_kept_by_none(space, twin):
    space.define("Seat", routing="row")
    space.write_many([{"row": twin}] * 2, type="Seat")
    with pytest.raises(Conflict, match="declared unique"):
        space.define("Seat", routing="row", unique=["row"])
    for row in range(10, 22):
        space.write({"row": row}, type="Seat")
        space.write({"row": row}, type="Seat")
    assert space.stats()["types"]["Seat"]["indexes"] == []


DOOMED = """
import os, sys, threading
from dataclasses import dataclass
from space_client import connect, entry

@entry(name="Task")
@dataclass
class Task:
    number: int

@entry(routing="number")
@dataclass
class Urgent(Task):
    pass

space = connect(sys.argv[1])
space.count("Task")
threading.Timer(float(sys.argv[2]), os._exit, [1]).start()
space.count(Urgent)
"""


@pytest.mark.parametrize("pause", [0.002, 0.004, 0.008])
def test_claims_of_a_base_go_on_after_a_client_dies_defining_its_subclass(space, pause):
    space.define("Task", fields={"number": int})
    space.regulate("Task", concurrency=5)
    space.write({"number": 1}, type="Task")
    doomed = subprocess.run([sys.executable, "-c", DOOMED, space.address, str(pause)], capture_output=True, text=True)
    assert doomed.stderr == ""
    assert space.claim("Task").entry == {"number": 1}
    eventually(lambda: ("Urgent" in space.stats()["types"]) == any(one.name == "Urgent" for one in space.describe()))


def test_a_definition_touches_no_other_type(monkeypatch):
    grid, touched = Grid(random.Random(0), partitions=4, routers=1), []

    async def scenario():
        caller = Caller(grid, "caller")
        for number in range(40):
            await caller.call(Define(0, [Schema(f"T{number}", id="id")]))
            await caller.call(Regulate(0, f"T{number}", pack({"concurrency": 1, "capacity": 9})))
        keys_changed = Table.keys_changed
        monkeypatch.setattr(Table, "keys_changed", lambda table: touched.append(table.name) or keys_changed(table))
        await caller.call(Define(0, [Schema("New", id="id", hashed=(("k",),))]))
        await caller.call(Define(0, [Schema("New", id="id", ordered=(("k",),))]))
        await caller.call(Regulate(0, "New", pack({"rate": 1})))

    asyncio.run(grid.run(scenario()))
    assert set(touched) == {"New"}
