"""The shape of a SELECT's result, and what it needs: the rules that SQLite cannot judge."""

from datetime import timedelta
from decimal import Decimal

import pytest

from space.index import sharded
from space.query import prepare_select
from space.query.select.accumulators import CHUNK_ROWS

from .generate import Generator
from .samples import NESTED, OPEN, TYPED, nested, records_of, select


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


def test_more_keys_than_one_part_of_a_table_holds(monkeypatch):
    monkeypatch.setattr(sharded, "FIRST_KEYS", 20_000)
    monkeypatch.setattr(sharded, "RESIZE_RATIO", 0)
    count = sharded.FIRST_KEYS + 3000
    records = [{"a": number} for number in range(count)] * 2
    assert select(OPEN, records, "SELECT count(DISTINCT a) AS n FROM T") == [{"n": count}]
    assert select(OPEN, records, "SELECT DISTINCT a FROM T") == records[:count]
    assert select(OPEN, records, "SELECT a FROM T GROUP BY a HAVING count(*) = 2") == records[:count]
