"""Upkeep stays out of the callers' way, and still gets done. Work is counted, not timed."""

import pytest
from msgspec import msgpack

from space.engine import shelf
from space.engine.table import Table
from space.index.pages import Pages
from space.partition import checkpoints
from space.wire.commands import Claim, Ending, Finish, Query, Take
from tests.simulation.inspection import check_replay, check_structures
from tests.simulation.test_findings import ITEMS, Stage, write
from tests.simulation.world import Wire


@pytest.fixture
def stage():
    stage = Stage()
    stage.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return stage


@pytest.fixture
def checkpointing(stage, monkeypatch):
    """It has begun, and has about 19 slices to go."""
    monkeypatch.setattr(shelf, "SLICE_ENTRIES", 500)
    for _ in range(3):
        stage.ask(write(*range(10_000)))
    stage.partition.checkpoint_floor = 0
    stage.ask(write(0))
    stage.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return stage


def spy(monkeypatch, cls, name, events):
    method = getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *args: events.append(name) or method(*args))


def test_listings_follow_once_the_reply_has_gone(stage, monkeypatch):
    events = []
    spy(monkeypatch, Wire, "deliver", events)
    spy(monkeypatch, Table, "relist", events)
    stage.ask(write(1, 2, 3))
    stage.ask(Take(0, ITEMS))
    held = stage.ask(Claim(0, ITEMS))
    stage.ask(Finish(0, [Ending("Item", held.marks[0].hold, held.seqs)]))
    assert events[-6:] == ["deliver", "relist"] * 3
    check_structures(stage.space)


def test_claims_out_of_write_order_sort_nothing(stage, monkeypatch):
    stage.ask(write(*range(50)))
    sorts = []
    spy(monkeypatch, Pages, "_sort", sorts)
    for id in reversed(range(50)):
        stage.ask(Claim(0, msgpack.encode(Query("Item", where=f"id = {id}"))))
    assert not sorts
    assert stage.ids("held") == list(range(50))


def test_a_checkpoint_gives_way_to_light_calls_and_ends_when_they_pause(checkpointing):
    stage, records = checkpointing, len(checkpointing.disk.records)
    for _ in range(20):
        stage.ask(Take(0, ITEMS))
    assert len(stage.disk.records) - records <= 22
    stage.clock.now += checkpoints.QUIET_SECONDS * 2
    stage.settle()
    assert stage.tally["checkpoint"] == 1
    check_replay(stage.space, stage.disk)


def test_a_checkpoint_gives_way_to_the_slices_of_a_long_call(checkpointing):
    stage, records = checkpointing, len(checkpointing.disk.records)
    stage.space.core.tasks.append(iter(range(10)))
    while stage.space.core.tasks:
        stage.clock.now += checkpoints.QUIET_SECONDS * 0.75
        stage.partition.step()
    assert len(stage.disk.records) - records <= 1


def test_a_checkpoint_outruns_heavy_writes_that_never_pause(checkpointing):
    stage = checkpointing
    for _ in range(25):
        stage.ask(write(*range(200)))
    assert stage.tally["checkpoint"] == 1
    check_replay(stage.space, stage.disk)
