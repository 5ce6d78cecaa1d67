"""Building and updating indexes stays out of the callers' way. Work is counted, not timed."""

import pytest
from msgspec import msgpack

from space.engine.storage.table import Table
from space.index.pages import Pages
from space.partition import checkpoints
from space.wire.commands import Claim, Ending, Finish, Query, Take
from tests.simulation.inspection import check_structures
from tests.simulation.scripted import ITEMS, write
from tests.simulation.world import Wire
from tests.support.entries import background


@pytest.fixture
def world(world):
    world.partition.checkpoint_floor = checkpoints.FLOOR_BYTES
    return world


def spy(monkeypatch, cls, name, events):
    method = getattr(cls, name)
    monkeypatch.setattr(cls, name, lambda *args: events.append(name) or method(*args))


@pytest.mark.interfaces
def test_an_index_and_a_select_go_in_slices_while_others_work(space, other):
    space.define("Event", id="key")
    space.write_many(({"key": key, "size": key % 100, "coins": 1} for key in range(40_000)), type="Event")
    adding = background(other.define, "Event", id="key", ordered=["size"])
    summing = background(other.select, "SELECT sum(coins) AS coins FROM Event")
    moves = 0
    while not moves or not (adding.done() and summing.done()):
        with space.transaction() as tx:
            tx.change("Event", {"key": moves}, add={"coins": 5}, set={"size": 100})
            tx.change("Event", {"key": 39_999 - moves}, add={"coins": -5})
        moves += 1
    assert (adding.result(), summing.result()) == (None, [{"coins": 40_000}])
    assert "ordered index on (size)" in space.explain("Event", "size = 100")
    assert [event["key"] for event in space.read_many("Event", "size = 100")] == list(range(moves))


def test_indexes_follow_once_the_reply_has_gone(world, monkeypatch):
    events = []
    spy(monkeypatch, Wire, "deliver", events)
    spy(monkeypatch, Table, "_update_indexes", events)
    world.ask(write(1, 2, 3))
    world.ask(Take(0, ITEMS))
    held = world.ask(Claim(0, ITEMS))
    world.ask(Finish(0, [Ending("Item", held.meta[0].hold, held.seqs)]))
    assert events[-6:] == ["deliver", "_update_indexes"] * 3
    check_structures(world.space)


def test_claims_out_of_write_order_sort_nothing(world, monkeypatch):
    world.ask(write(*range(50)))
    sorts = []
    spy(monkeypatch, Pages, "_sort", sorts)
    for id in reversed(range(50)):
        world.ask(Claim(0, msgpack.encode(Query("Item", where=f"id = {id}"))))
    assert not sorts
    assert world.ids("held") == list(range(50))
