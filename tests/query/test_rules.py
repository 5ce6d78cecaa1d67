"""The rules that SQLite cannot judge: nested and dynamic values, names, and the conditions for indexes."""

import math
from datetime import date
from uuid import UUID

import pytest

from space.query import NULL, Condition, Parsed
from space.query.cost import finish

from .samples import MOMENT, NESTED, OPEN, TYPED, bind, nested, positions, select


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("parts[*].sku = 'b'", [0]),
        ('parts[*]."unit price" = 0.1', [0]),
        ("NOT parts[*].sku = 'b'", [1]),
        ("parts[-1].sku = 'b'", [0]),
        ("parts[0] IS NULL", [1]),
        ("main.sku = parts[*].sku", [0]),
        ("grid[*][*] > 3", [1]),
        ("spot[1] = 'y'", [1]),
        ("stock.n = 1", [0]),
        ("stock['n'] IS NULL", [1]),
        ('2 BETWEEN spot[0] AND "odd-name 1"', [1]),
        ('1 NOT IN (spot[0], "a.b")', [1]),
        ({"odd-name 1": 2, "main.sku": "b"}, [1]),
        ({"parts[*].sku": "a"}, [0]),
        ({"parts": []}, [1]),
        ({"spot": [1, "x"], "stock": {"n": 1}, "grid": ([1], (2, 3))}, [0]),
        ({"main": {"sku": "a", "unit price": "0.10"}}, [0]),
        ({"stock.n": None}, [1]),
        ({}, [0, 1]),
    ],
)
def test_nested_values(where, expected):
    assert positions(NESTED, nested(), where) == expected


MIXED = [1, 1.0, True, "1", None, math.nan, [1], {"b": 1}, MOMENT, MOMENT.date(), UUID(int=1), "2027-01-02", 2]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("a = 1", [0, 1]),
        ("a != 1", [12]),
        ("NOT a = 1", [12]),
        ("a", [2]),
        ("a IS NULL", [4, 5, 13]),
        ("a IN (2, '1')", [3, 12]),
        ("a NOT IN (2, '1')", []),
        ("a = '2027-01-02'", [9, 11]),
        ("a >= '2027-01-02T01:00:00+01:00'", [8]),
        (f"a = '{UUID(int=1)}'", [10]),
        ("a[*] = 1", [6]),
        ("a.b = 1", [7]),
        ({"a": [1.0]}, [6]),
        ({"a": [True]}, []),
        ("ORDER BY a", [2, 0, 1, 12, 9, 8, 3, 11, 10, 4, 5, 6, 7, 13]),
        ("ORDER BY a DESC", [10, 11, 3, 8, 9, 12, 0, 1, 2, 4, 5, 6, 7, 13]),
    ],
)
def test_dynamic_values(where, expected):
    assert positions(OPEN, [*({"a": value} for value in MIXED), {}], where) == expected


def test_keywords_as_names():
    records = [{"order": 2, "group": 1, "where": 1, "count": 3}, {"order": 1, "group": 1, "where": 2, "count": 4}]
    assert positions(OPEN, records, "group = 1 order by order") == [1, 0]
    assert positions(OPEN, records, "where = 2") == positions(OPEN, records, "WHERE order = 1") == [1]
    rows = select(OPEN, records, "select group, sum(count) from order where order > 0 group by group order by group;")
    assert rows == [{"group": 1, "sum(count)": 7}]
    assert finish(Parsed.of('SELECT * FROM "my type"', is_select=True)).type_name == "my type"


def test_an_optional_filter():
    records = [{"a": 1}, {"a": 2}]
    assert bind(OPEN, "? IS NULL OR a = ?", (None, None)).matches is None
    assert positions(OPEN, records, "? IS NULL OR a = ?", 2, 2) == [1]


def test_ilike_folds_beyond_ascii():
    assert positions(OPEN, [{"a": "STRAßE É"}, {"a": "strasse é"}], "a ILIKE 'stra_e é'") == [0]


@pytest.mark.parametrize(
    ("where", "conditions", "exact"),
    [
        ("id > 0 AND id <= 9 AND id >= 0 AND id < 9", {"id": Condition(None, 0, 9, True, True)}, True),
        ("id = 1 OR id IN (2, 1)", {"id": Condition((1, 2))}, True),
        ("id IN (1, 2, 3) AND NOT id < 2", {"id": Condition((2, 3))}, True),
        ("id > 3 AND id < 3", {"id": Condition(())}, True),
        ("note IS NULL OR note = 'a'", {"note": Condition((NULL, "a"))}, True),
        ("name LIKE 'ab%'", {"name": Condition(None, "ab", "ac", False, True)}, True),
        ("name LIKE 'ab%c'", {"name": Condition(None, "ab", "ac", False, True)}, False),
        ("tags[*] > 'a' AND tags[*] = 'a'", {"tags[*]": Condition(("a",))}, False),
        ("extra > 3", {"extra": Condition(None, (1, 3), (2,), True, True)}, True),
        ("day = '2027-01-02' AND id != 1", {"day": Condition((date(2027, 1, 2),))}, False),
        ("id = 1 OR name = 'a'", {}, False),
    ],
)
def test_conditions(where, conditions, exact):
    bound = bind(TYPED, where, ())
    assert (bound.conditions, bound.exact) == (conditions, exact)


def test_order_in_words():
    assert bind(TYPED, "name > 'a' AND priority = 1", ()).order_in_words == "write order"
    assert bind(TYPED, "priority < 3", ()).order_in_words.startswith("priority ascending (implied")
    assert bind(TYPED, "ORDER BY at DESC, id", ()).order_in_words.startswith("at descending, then id ascending, ties")
    assert bind(TYPED, "priority < 3 AND at < ?", (MOMENT,), ordered=False).order == ()
