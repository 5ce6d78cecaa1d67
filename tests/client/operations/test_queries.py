"""Which entries a call is about, and in what order."""

import pickle
from dataclasses import dataclass

import pytest

from space_client import QueryError, TooLarge, entry
from tests.support.entries import Order, ids


@entry(id="id", ordered=["score", "cost"])
@dataclass
class Bid:
    id: int
    score: float | None
    cost: int = 0


def test_the_order_rules(space):
    space.write_many([Order(1, 7), Order(2, 3), Order(3, 9), Order(4, 3)])
    assert ids(space.read_many(Order)) == [1, 2, 3, 4]
    assert ids(space.read_many(Order, "id > 0")) == [1, 2, 3, 4]
    assert ids(space.read_many(Order, "priority > 0 AND priority < 8")) == [2, 4, 1]
    assert ids(space.read_many(Order, "ORDER BY priority DESC")) == [3, 1, 2, 4]
    assert "priority" in space.explain(Order, "priority < ?", 5)
    with pytest.raises(QueryError, match="ORDER BY"):
        space.read(Bid, "score > 0 AND cost > 0")


def test_thirty_entries_of_one_priority_leave_in_write_order(space):
    written = [n * 7 % 30 for n in range(30)]
    space.write_many([Order(n, 1) for n in written])
    space.write(Order(written[3], 1, "replaced"))
    assert [space.take(Order, "priority < 2").id for _ in written] == written


def test_nan_and_null_sort_last(space):
    space.write_many([Bid(1, float("nan")), Bid(2, 2.0), Bid(3, None), Bid(4, 1)])
    assert ids(space.read_many(Bid, "ORDER BY score DESC")) == [2, 4, 1, 3]
    assert ids(space.take_many(Bid, "ORDER BY score")) == [4, 2, 1, 3]


def test_templates_and_parameters(space):
    space.write_many([Order(1, 7, "a"), Order(2, 3, "a"), Order(3, 3, "b")])
    assert ids(space.read_many(Order, {"priority": 3, "note": "a"})) == [2]
    assert ids(space.read_many(Order, where={"note": "a"})) == [1, 2]
    assert space.count(Order, {}) == space.count(Order, None) == 3
    for collection in ([1, 3], (1, 3), {1, 3}, range(1, 4, 2), (n for n in (1, 3)), {1: 0, 3: 0}.keys()):
        assert ids(space.read_many(Order, "id IN ?", collection)) == [1, 3]


def test_a_snapshot_is_a_query_that_travels(space, other):
    urgent = space.snapshot(Order, "priority < ? ORDER BY priority", 5)
    between = space.snapshot(Order, "priority BETWEEN ? AND ?", 4)
    space.write_many([Order(1, 7), Order(2, 4), Order(3, 3)])
    assert ids(space.read_many(between, 8)) == [2, 1]
    assert space.count(between, None) == 0
    assert space.count(urgent, state="delayed") == 0
    assert other.take(pickle.loads(pickle.dumps(urgent)), timeout=10) == Order(3, 3)
    assert space.take(urgent) == Order(2, 4)
    assert space.take(urgent) is None
    assert space.take(space.snapshot("Order", {"id": 1}))["priority"] == 7


def test_a_snapshot_sees_subclasses_that_come_later(space):
    @dataclass
    class Animal:
        legs: int

    animals = space.snapshot(Animal, "legs > 0")

    @dataclass
    class Bird(Animal):
        song: str

    space.write_many([Bird(2, "tweet"), Animal(4)])
    assert space.take_many(animals) == [Bird(2, "tweet"), Animal(4)]


def test_a_bad_query_is_explained_and_takes_nothing(space):
    space.write(Order(1))
    for arguments, options, hint in [
        (["priorty < 5"], {}, "priority"),
        (["priority <"], {}, "priority <"),
        (["priority < ?"], {}, "parameter"),
        (["priority < ?", 9, 10], {}, "timeout="),
        ([10], {}, "timeout="),
        (["note = '\ud800'"], {}, "Unicode"),
        ([{"priorty": 5}], {}, "priority"),
        ([], {"limit": -1}, "limit"),
        ([], {"limit": 1.5}, "limit"),
        ([], {"timeout": float("nan")}, "timeout"),
    ]:
        with pytest.raises(QueryError, match=hint):
            space.take_many(Order, *arguments, **options)
    with pytest.raises(QueryError, match="priority"):
        space.snapshot(Order, "priorty < ?")
    with pytest.raises(QueryError, match="state"):
        space.count(Order, state="asleep")
    with pytest.raises(QueryError, match="entry class"):
        space.take(Order(1))
    with pytest.raises(QueryError):
        space.select("SELECT '\ud800' FROM Order")
    with pytest.raises(TooLarge):
        space.take(Order, "id = 1 OR " * 200_000 + "id = 1")
    assert space.take(Order) == Order(1)
