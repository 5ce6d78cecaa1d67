"""Subclasses, other kinds of class, and old and new versions of one type side by side."""

import enum
from dataclasses import dataclass
from typing import Any, Literal

import attrs
import pydantic
import pytest

from space_client import Conflict, SchemaError, entry
from tests.engine.samples import defaulted, version
from tests.support import eventually
from tests.support.entries import ids

pytestmark = pytest.mark.interfaces


Old = version(("id", int), defaulted("size", int, 0))


New = version(("id", int), defaulted("size", int, 0), defaulted("zone", str, "home"), hashed=["zone"])


@entry(id="id", group="account", ordered=["amount"])
@dataclass
class Movement:
    id: int
    account: str
    amount: int


@dataclass
class Deposit(Movement):
    source: str = "cash"


@dataclass
class Withdrawal(Movement):
    source: int = 0


@pytest.mark.parametrize(("master", "worker"), [(Old, New), (New, Old)])
def test_either_version_reads_what_the_other_wrote(space, other, master, worker):
    space.write(master(1, 7))
    assert other.take(worker, "size = 7") == worker(1, 7)


def test_a_new_field_reads_as_its_default_in_queries_and_indexes(space):
    space.write(Old(1))
    space.write(New(2, zone="away"))
    assert (ids(space.read_many(New, "zone = 'home'")), space.read("Job")) == (
        [1],
        {"id": 1, "size": 0, "zone": "home"},
    )


def test_an_old_client_never_drops_a_field_that_it_does_not_know(space, other):
    space.write(New(1, zone="away"))
    other.write(Old(1, 2))
    other.change(Old, add={"size": 1})
    other.claim(Old).release()
    with other.transaction() as tx:
        tx.write(Old(1, tx.get(Old, 1).size + 1))
    claim = other.claim(Old)
    other.write(Old(1, claim.entry.size + 1))
    claim.done()
    assert space.get(New, 1) == New(1, 5, "away")


@pytest.mark.parametrize(
    ("changed", "why"),
    [
        (version(("id", int), defaulted("size", str, "")), "size"),
        (version(("id", int), ("zone", str)), "zone"),
        (version(("id", int), defaulted("size", int, 0), id="size"), "id"),
    ],
)
def test_a_change_that_would_misread_entries_is_refused(space, changed, why):
    space.write(Old(1))
    with pytest.raises(SchemaError, match=why):
        space.read(changed)
    assert space.read_many(Old) == [Old(1)]


def test_an_old_worker_passes_over_a_new_enum_member(space, other, caplog):
    before, after = enum.Enum("Colour", {"RED": "red"}), enum.Enum("Colour", {"RED": "red", "BLUE": "blue"})
    old, new = (version(("id", int), ("colour", colours)) for colours in (before, after))
    space.write_many([new(1, after.BLUE), new(2, after.RED)])
    assert [claim.entry for claim in other.claim_many(old)] == [old(2, before.RED)]
    eventually(lambda: "blue" in caplog.text)
    assert space.stats()["types"]["Job"]["unreadable"] >= 1
    assert space.claim(new).attempt == 1


def test_an_old_worker_passes_over_a_new_subclass(space, other, caplog):
    old, new = (version(("id", int), name="Task") for _ in range(2))
    special = version(name="Special", bases=(new,))
    space.write_many([special(1), new(2)])
    assert other.take_many(old) == [old(2)]
    eventually(lambda: "Special" in caplog.text)
    assert space.take(new) == special(1)


def test_a_base_matches_its_subclasses_in_one_order(space):
    entries = [Deposit(1, "a", 5), Withdrawal(2, "b", 3), Movement(3, "c", 5), Deposit(4, "d", 1)]
    space.write_many(entries)
    assert space.read_many(Movement) == list(space.scan(Movement)) == entries
    assert ids(space.read_many(Movement, "amount > 0")) == [4, 2, 1, 3]
    assert space.select("SELECT id FROM Movement ORDER BY amount DESC LIMIT 3") == [{"id": 1}, {"id": 3}, {"id": 2}]
    assert (space.get(Movement, 2), space.count(Deposit, "source = 'cash'")) == (entries[1], 2)
    assert space.change(Movement, add={"amount": 1}) == 4


def test_subclasses_share_ids_groups_and_rules(space):
    space.write_many([Deposit(1, "a", 5), Withdrawal(2, "a", 1)])
    assert space.take(Withdrawal) is None
    with pytest.raises(Conflict):
        space.write(Withdrawal(1, "a", 1), if_exists="fail")
    space.write(Movement(1, "a", 0))
    space.write(Withdrawal(1, "a", 9))
    space.regulate(Movement, paused=True)
    assert space.take(Withdrawal) is None
    space.regulate(Movement, paused=False)
    assert space.take_many(Movement, "amount > 0") == [Withdrawal(1, "a", 9), Withdrawal(2, "a", 1)]


def test_a_subclass_may_narrow_or_loosen_a_field(space):
    base = version(("id", int), ("rank", int), ("kind", str), ("body", Any), name="Base", ordered=["rank", "body"])
    loose = version(("rank", int | None), name="Loose", bases=(base,))
    narrow = version(("kind", Literal["n"]), ("body", int), name="Narrow", bases=(base,), hashed=["body"])
    space.write_many([loose(1, None, "l", 3), narrow(2, 7, "n", 2), base(3, 5, "b", 1)])
    assert ids(space.read_many(base, "rank > 1")) == [3, 2]
    assert ids(space.read_many(base, "ORDER BY rank")) == [3, 2, 1]
    assert ids(space.read_many(base, "body >= 1")) == [3, 2, 1]
    assert ids(space.read_many(base, "body = 2")) == [2]
    assert ids(space.read_many(base, "kind = 'b' OR body = 'text'")) == [3]
    assert space.select("SELECT sum(rank) AS n FROM Base") == [{"n": 12}]


def test_attrs_classes_and_pydantic_models_share_a_type(space):
    @entry(name="Job", id="id")
    @attrs.define
    class Plain:
        id: int
        size: int = 0

    @entry(name="Job", id="id")
    class Model(pydantic.BaseModel):
        id: int
        size: int = 0

    space.write_many([Plain(1, 2), Model(id=2, size=3)])
    assert (space.get(Model, 1), space.get(Plain, 2)) == (Model(id=1, size=2), Plain(2, 3))
