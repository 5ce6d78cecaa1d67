"""The rules that SQLite cannot judge: keys, dynamic values, templates, names and the shape of a SELECT."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from sortedcontainers import SortedList

from space.query import EACH, NULL, TOP, Column, Condition, Parsed, canonical, path_steps, prepare_select
from space.query.cost import finish
from space.query.select.accumulators import CHUNK_ROWS
from space.query.select.hash_table import FIRST_PART_KEYS
from space.wire.codec.schema import Field, Kind, Schema

from .generate import POOLS, Generator
from .samples import OPEN, TYPED, bind, fields, positions, records_of, select

MOMENT = datetime(2027, 1, 2, tzinfo=UTC)
PART = Kind("class", fields=(*fields(sku="str"), Field("unit price", Kind("decimal"))))
NESTED = Schema(
    "Nested",
    (
        *fields(
            parts=Kind("list", items=(PART,)),
            grid=Kind("list", items=(Kind("list", True, items=(Kind("int"),)),)),
            spot=Kind("tuple", items=(Kind("int"), Kind("str"))),
            stock=Kind("dict", items=(Kind("str"), Kind("int"))),
            main=PART,
        ),
        Field("odd-name 1", Kind("int")),
        Field("a.b", Kind("int")),
    ),
)


def nested():
    a, b = {"sku": "a", "unit price": Decimal("0.1")}, {"sku": "b", "unit price": Decimal(2)}
    names = [field.name for field in NESTED.fields]
    rows = [([a, b], [[1], [2, 3]], (1, "x"), {"n": 1}, a, 1, 5), ([], [None, [4]], (2, "y"), {}, b, 2, 6)]
    return records_of(NESTED, [dict(zip(names, row)) for row in rows])


def test_null_and_top_follow_every_key():
    for path, pool in POOLS.items():
        keys = sorted(map(Column(TYPED, path).key_of, pool))
        expected = [(key, 0) for key in (*keys, NULL)] + [(NULL, TOP), (TOP,)]
        assert list(SortedList(reversed(expected))) == expected
    assert NULL <= NULL < TOP >= TOP and not NULL < NULL


def test_dynamic_keys():
    column = Column(OPEN, "a")
    one, one_float, true, *nulls = column.keys([{"a": value} for value in (1, 1.0, True, None, math.nan, [1], {})])
    assert one == one_float == column.key_of(1) != true
    assert nulls == [NULL] * 4


def test_an_id_takes_its_type():
    assert Column(TYPED, "key").key_of(str(UUID(int=7))) == UUID(int=7)
    assert Column(TYPED, "wait").key_of("PT1M") == Column(TYPED, "wait").key_of(60) == timedelta(minutes=1)
    assert Column(TYPED, "price").key_of(0.1) == Decimal("0.1")


def test_paths():
    assert canonical(' "ship" . city ') == canonical("ship['city']") == "ship.city"
    assert canonical("odd name") == canonical('"odd name"') == '"odd name"'
    assert canonical("null") == '"null"'
    assert path_steps('a[*]."b""c"[-1]') == ("a", EACH, 'b"c', -1)
    assert Column(NESTED, "odd-name 1").keys(nested()) == [1, 2]
    assert Column(NESTED, "a.b").path == canonical("a.b", NESTED) == '"a.b"'
    assert Column(NESTED, "grid[*][*]").keys(nested()) == [{1, 2, 3}, {NULL, 4}]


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


def test_select_gives_plain_values():
    first = select(NESTED, nested(), "SELECT * FROM Nested LIMIT 1")[0]
    assert list(first) == [field.name for field in NESTED.fields]
    assert first["main"] == first["parts"][0] == {"sku": "a", "unit price": Decimal("0.1")}
    rows = select(NESTED, nested(), "SELECT parts[*].sku, main.sku AS s FROM Nested")
    assert rows == [{"parts[*].sku": ["a", "b"], "s": "a"}, {"parts[*].sku": [], "s": "b"}]
    assert select(NESTED, nested(), "SELECT sum(grid[*][*]) AS n FROM Nested") == [{"n": 10}]


def test_select_star_on_an_open_type():
    records = [{"a": 1}, {"b": [2], "a": None}, {"b": [2]}, {"b": [3]}, {"c": 3}]
    assert select(OPEN, records, "SELECT DISTINCT * FROM T LIMIT 3") == [
        {"a": 1, "b": None},
        {"a": None, "b": [2]},
        {"a": None, "b": [3]},
    ]
    assert select(OPEN, records[:2], "SELECT b[*] AS b FROM T") == [{"b": None}, {"b": [2]}]


def test_sums_stay_exact():
    records = [{"n": 2**63 - 1, "d": Decimal("1e30"), "x": "text"}, {"n": 2**63 - 1, "d": Decimal("0.01"), "x": 2}]
    [row] = select(OPEN, records, "SELECT sum(n) AS n, sum(d) AS d, avg(x) AS x FROM T")
    assert row == {"n": 2**64 - 2, "d": Decimal("1" + "0" * 30 + ".01"), "x": 2}
    assert type(row["n"]) is Decimal


def test_durations_add_up():
    entries = Generator(0).entries(20)
    waits = [entry.wait for entry in entries if entry.wait is not None]
    [row] = select(TYPED, records_of(TYPED, entries), "SELECT sum(wait) AS s, avg(wait) AS a FROM T HAVING s > 1")
    assert row == {"s": sum(waits, timedelta()), "a": sum(waits, timedelta()) / len(waits)}


@pytest.mark.parametrize(
    ("sql", "needed", "counts_only", "read"),
    [
        ("SELECT count(*) AS n FROM T WHERE id > 1", None, True, {"id"}),
        ("SELECT count(*) FROM T LIMIT 0", None, False, set()),
        ("SELECT count(*) FROM T GROUP BY name", None, False, {"name"}),
        ("SELECT ship.city FROM T ORDER BY at LIMIT 3 OFFSET 2", 5, False, {"ship", "at"}),
        ("SELECT DISTINCT name FROM T LIMIT 3", None, False, {"name"}),
        ("SELECT * FROM T", None, False, None),
    ],
)
def test_what_a_select_needs(sql, needed, counts_only, read):
    bound = prepare_select(TYPED, sql).bind(())
    assert (bound.needed, bound.counts_only, bound.fields) == (needed, counts_only, read)


def test_a_select_stops_when_it_has_enough():
    accumulator = prepare_select(OPEN, "SELECT DISTINCT a FROM T LIMIT 2").bind(()).start()
    assert accumulator.add([{"a": 1}, {"a": 1.0}], 0) == [[1]] and not accumulator.full
    assert accumulator.add([{"a": True}, {"a": 3}], 0) == [[True]] and accumulator.full


@pytest.mark.parametrize(("items", "rest"), [("*", ""), ("a", "GROUP BY a ORDER BY a DESC")])
def test_large_results_come_in_chunks(items, rest):
    count = 3 * CHUNK_ROWS + 5
    accumulator = prepare_select(OPEN, f"SELECT {items} FROM T {rest}").bind(()).start()
    accumulator.add([{"a": number} for number in range(count)], 0)
    chunks = list(accumulator.finish())
    assert max(map(len, chunks)) <= CHUNK_ROWS
    assert [row[0] for chunk in chunks for row in chunk] == sorted(range(count), reverse=bool(rest))


def test_more_keys_than_one_part_of_a_table_holds():
    count = FIRST_PART_KEYS + 3000
    records = [{"a": number} for number in range(count)] * 2
    assert select(OPEN, records, "SELECT count(DISTINCT a) AS n FROM T") == [{"n": count}]
    assert select(OPEN, records, "SELECT DISTINCT a FROM T") == records[:count]
    assert select(OPEN, records, "SELECT a FROM T GROUP BY a HAVING count(*) = 2") == records[:count]
