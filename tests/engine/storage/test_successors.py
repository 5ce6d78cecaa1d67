"""A successor is an entry written over a held one: it takes that entry's place when the hold ends."""

from dataclasses import dataclass

import pytest
from msgspec import msgpack

from space.engine.planning.planner import Plan
from space.engine.planning.selection import Part
from space.engine.storage import uniqueness
from space.wire import commands
from space.wire.codec.values import pack
from space.wire.commands import Claim, Write
from space_client import Conflict, entry
from tests.engine.samples import Chore
from tests.simulation.model import Row
from tests.simulation.ops import batch
from tests.simulation.scripted import ITEMS, write
from tests.support.entries import Order, ids


@entry(id="id")
@dataclass
class Guest:
    id: int


@entry(unique=["badge"])
@dataclass
class Member(Guest):
    badge: int = 0


@pytest.mark.interfaces
@pytest.mark.parametrize("ending", ["done", "release", "reject"])
def test_a_successor_takes_the_place_however_the_hold_ends(space, ending):
    space.write_many([Order(1), Order(2)])
    claim = space.claim(Order)
    space.write(Order(1, note="first"))
    assert space.change(Order, "id = 1", set={"note": "second"}) == 1
    assert (space.get(Order, 1).note, ids(space.read_many(Order))) == ("second", [2])
    claim.fail("no", retry=False) if ending == "reject" else getattr(claim, ending)()
    heir = space.claim(Order)
    assert (heir.entry, heir.attempt) == (Order(1, note="second"), 1)


@pytest.mark.interfaces
def test_the_futures_of_a_held_entry_and_its_successor_get_the_last_result(space):
    first = space.submit(Chore(1, 1))
    claim = space.claim(Chore)
    second = space.submit(Chore(1, 2), if_exists="replace")
    claim.done("superseded")
    space.claim(Chore).done("last")
    assert (first.result(10), second.result(10)) == ("last", "last")


def test_a_successor_of_a_subclass_has_that_subclass_s_keys(space):
    space.write(Guest(1))
    claim = space.claim(Guest)
    space.write(Member(1, 7))
    with pytest.raises(Conflict, match="badge = 7"):
        space.write(Member(2, 7))
    space.write(Member(1, 8))
    space.write(Member(2, 7))
    claim.done()
    assert space.take(Member, "badge = 8") == Member(1, 8)
    space.write(Member(3, 8))


def test_a_successor_of_the_base_has_none(space):
    space.write(Member(1, 7))
    with space.claim(Member):
        space.write(Guest(1))
        space.write(Member(2, 0))
    assert space.read_many(Guest) == [Guest(1), Member(2, 0)]


def test_a_new_unique_index_covers_the_successors(space):
    space.define("Seat", id="id")
    space.write_many([{"id": id, "row": id} for id in range(2)], type="Seat")
    space.claim_many("Seat")
    space.change("Seat", set={"row": 5}, state="held")
    with pytest.raises(Conflict, match="row = 5"):
        space.define("Seat", id="id", unique=["row"])
    space.change("Seat", "id = 1", set={"row": 6}, state="held")
    space.define("Seat", id="id", unique=["row"])
    with pytest.raises(Conflict, match="row = 6"):
        space.write({"id": 2, "row": 6}, type="Seat")


def test_a_write_examines_no_other_successors(space, monkeypatch):
    space.write_many(Member(id, id) for id in range(200))
    space.claim_many(Member)
    space.write_many(Member(id, 1000 + id) for id in range(200))
    examined, keys_of = [], uniqueness.keys_of
    monkeypatch.setattr(uniqueness, "keys_of", lambda *args: examined.append(args) or keys_of(*args))
    space.write(Member(200, 200))
    assert len(examined) == 1


def test_a_change_of_a_subclass_finds_its_successor_to_a_held_base_entry(world):
    world.ask(write(1))
    world.ask(Claim(0, ITEMS))
    world.ask(Write(0, [batch("Item", [Row(1, 0, 0, None, 0, sub=1)], None, None, "replace")]))
    query = msgpack.encode(commands.Query("SubItem", where="id = 1"))
    assert world.ask(commands.Change(0, query, pack({"add": {"p": 1}}))) == 1


def test_a_change_by_id_examines_no_other_successors_or_writes(space, monkeypatch):
    chores = [Chore(id) for id in range(100)]
    space.write_many(chores)
    claims = space.claim_many(Chore)
    space.write_many(chores)
    examined, wants, matches_among = [], Part.wants, Plan.matches_among
    monkeypatch.setattr(Part, "wants", lambda part, seq, *rest: examined.append(seq) or wants(part, seq, *rest))
    monkeypatch.setattr(
        Plan, "matches_among", lambda plan, seqs, *rest: examined.extend(seqs) or matches_among(plan, seqs, *rest)
    )
    assert space.change(Chore, "id = 7", add={"size": 1}) == 1
    with space.transaction() as tx:
        tx.write_many(Chore(id) for id in range(len(claims), 200))
        assert tx.change(Chore, "id = 107", add={"size": 1}) == 1
    assert len(examined) < 10
    assert space.get_many(Chore, [7, 107]) == [Chore(7, 1), Chore(107, 1)]
