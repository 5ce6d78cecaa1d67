"""`change` edits stored entries in place, and works only on the fields that it touches."""

import time
from dataclasses import dataclass, field

import pytest

from space.partition import partition
from space_client import Conflict, QueryError, SchemaError, connect, entry
from tests.engine.samples import Address, Person
from tests.support.entries import Order, background, ids


@pytest.mark.interfaces
def test_every_edit_and_its_indexes(space):
    space.write(Person(1, "a", Address("Oslo"), ["x", "y"]))
    edits = {"set": {"home.city": "Rome"}, "add": {"visits": 2}, "append": {"tags": "z"}, "remove": {"tags": "x"}}
    assert space.change(Person, "tags[*] = 'x'", unset=["email"], **edits) == 1
    expected = Person(1, None, Address("Rome"), ["y", "z"], 2, 1)
    assert space.read(Person, "home.city = 'Rome'") == space.read(Person, "tags[*] = 'z'") == expected
    assert space.count(Person, "home.city = 'Oslo'") == space.count(Person, "tags[*] = 'x'") == 0
    assert "hashed index on (tags[*])" in space.explain(Person, "tags[*] = 'z'")


@pytest.mark.interfaces
def test_a_queued_job_is_reprioritised_and_wakes_a_waiter(space, other):
    space.write_many([Order(1, 5), Order(2, 9)])
    taking = background(other.take, Order, "priority < 3", timeout=10)
    space.change(Order, "id = ?", 2, set={"priority": 1})
    assert taking.result(10) == Order(2, 1)


@pytest.mark.interfaces
@pytest.mark.parametrize(
    ("edits", "error", "why"),
    [
        ({"set": {"email": "same"}}, Conflict, "email = 'same'.*unique"),
        ({"set": {"visits": "many"}}, SchemaError, "visits"),
        ({"add": {"visits": 2**62}}, SchemaError, "visits"),
        ({"add": {"visits": 0.5}}, SchemaError, "visits"),
        ({"append": {"tags": 7}}, SchemaError, "tags"),
        ({"append": {"email": "x"}}, SchemaError, "not a list"),
        ({"set": {"id": 9}}, QueryError, "id field"),
        ({"set": {"visit": 1}}, QueryError, "visits"),
        ({}, QueryError, "something to do"),
    ],
)
def test_a_change_that_cannot_be_changes_nothing_and_says_why(space, edits, error, why):
    people = [Person(1, "a"), Person(2, "b", visits=2**62)]
    space.write_many(people)
    with pytest.raises(error, match=why):
        space.change(Person, **edits)
    assert space.read_many(Person) == people


@pytest.mark.interfaces
def test_a_lease_is_renewed(space):
    space.write_many([Order(1), Order(2)], ttl=0.5)
    assert space.change(Order, "id = 1", ttl=60) == 1
    time.sleep(0.55)
    assert ids(space.read_many(Order)) == [1]


def test_untouched_fields_stay_as_they_were(space):
    @entry(name="Box", id="id")
    @dataclass
    class First:
        id: int
        count: int

    @entry(name="Box", id="id")
    @dataclass
    class Second(First):
        colour: str = "red"
        spare: int = 5

    @entry(name="Box", id="id")
    @dataclass
    class Third(First):
        colour: str = "blue"
        spare: int = 5

    space.write(First(1, 0))
    space.define(Second)
    assert space.change("Box", add={"count": 2, "spare": 1}) == 1
    assert space.read(Second) == Second(1, 2, "red", 6)
    assert space.read(Third) == Third(1, 2, "blue", 6)


def test_one_outline_serves_any_values_and_follows_the_type(space):
    space.define("Note", id="id", version="version")
    space.write({"id": 1, "gone": 1, "text": "a"}, type="Note")
    for value in (1, "b", [1], None):
        space.change("Note", set={"value": value}, unset=["gone", "never"])
        assert space.read("Note")["value"] == value
    assert space.read("Note") == {"id": 1, "text": "a", "version": 4, "value": None}
    space.drop_type("Note")

    @entry(name="Note", id="id")
    @dataclass
    class Note:
        id: int
        value: int
        gone: int = 7
        never: int | None = 3

    space.write(Note(1, 1, 1))
    with pytest.raises(SchemaError, match=r"Note\.value must be int, not str"):
        space.change("Note", set={"value": "b"}, unset=["gone", "never"])
    space.change("Note", set={"value": 2}, unset=["gone", "never"])
    assert space.read(Note) == Note(1, 2, 7, None)


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "open"])
def test_a_large_entry_is_changed_in_the_journal_by_its_fields_alone(tmp_path, monkeypatch, typed):
    @entry(name="Film", id="id", hashed=["owner"])
    @dataclass
    class Film:
        id: int
        views: int = 0
        owner: int = 0
        tags: list[str] = field(default_factory=list)
        data: bytes = b""

    def everything(space):
        return [(one.state, list(one.entry.items())) for one in space.statuses("Film", state="any")]

    journaled, encode = [], partition.encode_record
    monkeypatch.setattr(partition, "encode_record", lambda record: journaled.append(encode(record)) or journaled[-1])
    with connect(tmp_path) as space:
        space.define(Film) if typed else space.define("Film", id="id", hashed=["owner"])
        films = [{"id": id, "views": 5, "owner": 1, "data": bytes([id]) * 100_000} for id in range(4)]
        space.write_many(films[:3], type="Film")
        space.write(films[3], type="Film", delay=1000)
        journaled.clear()
        assert space.change("Film", add={"views": 1}, append={"tags": "a"}, state="any") == 4
        assert space.change("Film", "id > 0", set={"owner": 2}, unset=["views"]) == 2
        assert space.take("Film", "owner = 2")["id"] == 1
        assert 0 < sum(map(len, journaled)) < 2000
        before = everything(space)
    assert [dict(fields).get("views", 0) for _, fields in before] == [6, 0, 6]
    with connect(tmp_path) as space:
        assert everything(space) == before
        assert space.count("Film", "owner = 2") == 1
