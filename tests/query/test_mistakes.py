"""A query that would do something other than what it says is refused, on one partition and on four."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest

from space_client import QueryError, connect, entry

NOON = datetime(2021, 6, 1, 12, tzinfo=UTC)


@entry(id="k")
@dataclass
class Parcel:
    k: int
    at: datetime = NOON
    extra: Any = field(default_factory=dict)


@pytest.fixture(params=["embedded", "4 partitions", "4 partitions, direct"])
def interface(request):
    return request.param


@pytest.fixture
def space(address):
    with connect(address) as space:
        space.define("Note", id="k")
        yield space


def notes(space, count=20, **fields):
    space.write_many([{"k": k, **fields} for k in range(count)], type="Note")


def keys(entries):
    return sorted(entry["k"] for entry in entries)


def test_a_query_without_a_condition_modifies_nothing(space):
    space.write_many(Parcel(k) for k in range(10))
    space.claim(Parcel).fail("no", retry=False)
    for query in ["", " \n", {}, "ORDER BY k"]:
        for modify in [space.clear, space.revive, lambda *args: space.change(*args, set={"extra": 1})]:
            with pytest.raises(QueryError, match="every entry; to do that, give no query"):
                modify(Parcel, query)
        with pytest.raises(QueryError, match="every entry"), space.transaction() as tx:
            tx.clear(Parcel, query)
        assert space.count(Parcel, query) == 9
    with pytest.raises(QueryError, match="blank"):
        space.clear(space.snapshot(Parcel, ""))
    assert space.count(Parcel, "extra = 1") == 0
    assert space.revive(Parcel) == 1
    assert space.clear(Parcel, "k < 2 ORDER BY k") == 2
    assert space.clear(space.snapshot(Parcel, "ORDER BY k")) == 8


def test_a_null_test_of_a_field_that_no_entry_has_modifies_nothing(space):
    assert space.clear("Note", "priorty IS NULL") == 0
    notes(space, priority=1, ship={"city": "Oslo"})
    for query in [
        "priorty IS NULL",
        {"priorty": None},
        "NOT priorty IS NOT NULL",
        "k = 3 AND priorty IS NULL",
        "priority > 5 OR ship.ctiy IS NULL",
        "tgas[*] IS NULL",
    ]:
        with pytest.raises(QueryError, match="no entry of Note has a field"):
            space.clear("Note", query)
        with pytest.raises(QueryError, match="no entry of Note has a field"):
            space.change("Note", query, set={"priority": 0})
    assert space.count("Note", "priority = 1") == 20
    assert space.clear("Note", "priorty = 1") == 0
    assert space.clear("Note", "k < 5 AND priorty IS MISSING") == 5
    space.write(Parcel(1, extra={"colour": "red"}))
    with pytest.raises(QueryError, match=r"extra\.color"):
        space.clear(Parcel, "extra.color IS NULL")


def test_one_entry_in_any_state_or_partition_shows_that_a_field_exists(space):
    notes(space)
    space.write({"k": 100, "owner": None}, type="Note", delay=600)
    for k in range(8):
        assert space.clear("Note", "k = ? AND owner IS NULL", k) == 1
    assert space.change("Note", "k = 8 AND lock IS NULL", set={"lock": "me"}) == 1
    with space.transaction() as tx:
        tx.write({"k": 9, "fresh": 1}, type="Note")
        assert tx.clear("Note", "k = 9 AND fresh IS NULL") == 0
    assert space.clear("Note", "owner IS NULL") == 12


def test_a_field_is_looked_for_beyond_the_first_slice(space):
    notes(space, 9000)
    with pytest.raises(QueryError, match="owner"):
        space.clear("Note", "owner IS NULL")
    space.write({"k": 9000, "owner": "Ada"}, type="Note")
    assert space.clear("Note", "owner IS NULL") == 9000


def test_is_missing(space):
    entries = [{}, {"a": None}, {"a": {"b": None}}, {"a": [{"b": 1}, {}]}, {"a": [{"b": 1}]}]
    space.write_many([{"k": k, **fields} for k, fields in enumerate(entries)], type="Note")
    assert keys(space.read_many("Note", "a IS MISSING")) == [0]
    assert keys(space.read_many("Note", "a.b IS NOT MISSING")) == [2]
    assert keys(space.read_many("Note", "a[1] IS NOT MISSING")) == [3]
    assert keys(space.read_many("Note", "NOT a[*].b IS MISSING")) == [4]
    with pytest.raises(QueryError, match="IS NULL"):
        space.count(Parcel, "at IS MISSING")


def test_untyped_datetimes_give_the_error_of_a_typed_field(space):
    notes(space, at=NOON)
    space.write(Parcel(1))
    for query in [
        ("at > '2020-01-01'",),
        ("at > ?", "2020-01-01 10:00"),
        ("at IN ?", ["2020/01/01"]),
        ("k = 3 AND at BETWEEN ? AND ?", date(2020, 1, 1), date(2030, 1, 1)),
        ({"at": "2020-01-01"},),
    ]:
        with pytest.raises(QueryError) as typed:
            space.count(Parcel, *query)
        for call in [space.count, space.read, space.take, space.claim, space.clear, space.watch]:
            with pytest.raises(QueryError) as untyped:
                call("Note", *query)
            assert str(untyped.value) == str(typed.value)
    with pytest.raises(QueryError, match="no time zone"):
        space.select("SELECT k FROM Note WHERE at > '2020-01-01'")
    assert space.count("Note", "at > '2020-01-01T00:00:00Z'") == space.count("Note", "at = ?", NOON) == 20


def test_untyped_dates_and_text_are_no_datetimes(space):
    notes(space, day=NOON.date(), text=NOON.isoformat())
    for query in [("day < ?", NOON), ("day < '2030-01-01T00:00:00Z'",), ("text = ?", NOON)]:
        with pytest.raises(QueryError, match="cannot be compared"):
            space.count("Note", *query)
    assert space.count("Note", "day > '2020-01-01' AND text > '2020-01-01'") == 20


@pytest.mark.parametrize("indexes", [[], ["price", "wait"]])
def test_untyped_values_match_the_way_they_are_written(space, indexes):
    space.define("Note", id="k", ordered=indexes)
    prices = [Decimal("19.99"), 19.99, Decimal("0.1"), 0.1]
    space.write_many([{"k": k, "price": p, "wait": timedelta(minutes=k)} for k, p in enumerate(prices)], type="Note")
    for dear, cheap in [(19.99, 0.1), (Decimal("19.99"), Decimal("0.1"))]:
        for query, value in [("= ?", dear), ("IN (?)", dear), (">= ?", dear), ("> ?", cheap), ("!= ?", cheap)]:
            assert keys(space.read_many("Note", f"price {query}", value)) == [0, 1]
        assert space.count("Note", "price BETWEEN ? AND ?", cheap, dear) == 4
        assert space.count("Note", "price < ? OR price > ?", cheap, dear) == 0
    assert keys(space.read_many("Note", "wait >= 'PT2M'")) == [2, 3]
    assert space.select("SELECT sum(wait) AS total FROM Note") == [{"total": timedelta(minutes=6)}]


def test_text_in_double_quotes_is_refused(space):
    notes(space, name="Ada", alias="Ada")
    for query in ['name = "Ada"', 'name IN ("Ada", "Bob")', 'name != "Ada Lovelace"']:
        with pytest.raises(QueryError, match="single quotes"):
            space.count("Note", query)
    assert space.count("Note", '"name" = "alias"') == space.count("Note", "name = alias") == 20


def test_no_order_or_routing_is_ignored(space):
    space.write_many(Parcel(k) for k in range(5))
    by_key = space.snapshot(Parcel, "ORDER BY k DESC")
    for source in [(Parcel, "ORDER BY k DESC"), (by_key,)]:
        with pytest.raises(QueryError, match="scan goes in write order"):
            list(space.scan(*source))
    with pytest.raises(QueryError, match="as they happen"):
        space.watch(Parcel, "ORDER BY k")
    with space.watch(by_key) as events:
        space.write(Parcel(7))
        assert next(events).entry == Parcel(7)
    with pytest.raises(QueryError, match="no routing field"):
        space.get(Parcel, 1, routing="oslo")
    assert space.get(Parcel, 1, routing=1) == Parcel(1)
