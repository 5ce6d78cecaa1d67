"""What will replace a held entry has its unique keys from the moment that it is written."""

from dataclasses import dataclass

import pytest

from space.engine.storage import uniqueness
from space_client import Conflict, entry


@entry(id="id")
@dataclass
class Guest:
    id: int


@entry(unique=["badge"])
@dataclass
class Member(Guest):
    badge: int = 0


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
