"""No query holds up other clients: its work is spread over steps by what it costs. Work is counted, not timed."""

import asyncio
import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest

from space.engine.indexing import views
from space.engine.indexing.predicate_index import PredicateIndex
from space.engine.queueing import watch
from space.engine.runtime import budget
from space.engine.runtime.budget import Budget
from space.engine.storage.identity import Identity
from space.query import binder, clauses, like
from space.wire import limits
from space.wire.codec.schema import Schema
from space_client import QueryError, TooLarge, aio, connect
from tests.query.generate import Generator
from tests.query.samples import TYPED, bind, records_of

TERMS = 8000
LONG_OR = " OR ".join(f"(a = {n} AND b = {n})" for n in range(TERMS))
OPEN = Schema("T")


class Steps:
    """Counts units of work by the step in which they are done."""

    def __init__(self):
        self.step = 0
        self.work = Counter()

    def count(self, units=1):
        self.work[self.step] += units

    def counting(self, function, units=lambda *args: 1):
        return lambda *args: self.count(units(*args)) or function(*args)

    @property
    def most(self):
        return max(self.work.values())


@pytest.fixture
def steps(monkeypatch):
    steps, renew = Steps(), Budget.renew

    def next_step(self):
        steps.step += 1
        renew(self)

    monkeypatch.setattr(Budget, "renew", next_step)
    return steps


@pytest.fixture
def alternatives_tested(steps, monkeypatch):
    any_true = clauses._any_true
    monkeypatch.setattr(clauses, "_any_true", lambda tests: steps.counting(any_true(tests), lambda _: len(tests)))
    return steps


def test_a_long_text_is_planned_over_many_steps(space, steps, monkeypatch):
    space.define("T")
    monkeypatch.setattr(binder, "_compared", steps.counting(binder._compared))
    assert space.count("T", LONG_OR) == 0
    assert space.select(f"SELECT a FROM T WHERE {LONG_OR}") == []
    assert steps.work.total() == 4 * TERMS
    assert steps.most <= 2500
    with pytest.raises(QueryError, match="never closed"):
        space.count("T", LONG_OR + " OR a = 'x")


def test_a_long_condition_is_tested_on_a_few_entries_a_step(space, alternatives_tested):
    def entries(start):
        return [{"a": n, "b": n + (n % 50 > 0)} for n in range(start, start + 60)]

    space.define("T")
    space.write_many(entries(0), type="T")
    with space.watch("T", LONG_OR) as events:
        assert space.count("T", LONG_OR) == 2
        space.write_many(entries(100), type="T")
        assert [found["a"] for found in space.take_many("T", LONG_OR)] == [0, 50, 100, 150]
        seen = [events.poll(timeout=0) for _ in range(7)]
    assert [(event.kind, event.entry["a"]) for event in seen[:6]] == [
        *(("written", a) for a in (100, 150)),
        *(("taken", a) for a in (0, 50, 100, 150)),
    ]
    assert seen[6] is None
    assert alternatives_tested.most <= 25 * TERMS


def test_a_waiter_with_a_long_condition_does_not_slow_a_write(alternatives_tested):
    async def scenario():
        async with aio.connect("memory:") as space:
            await space.define("T")
            take = asyncio.create_task(space.take("T", LONG_OR, timeout=60))
            while not (await space.stats())["types"]["T"]["waiters"]:
                await asyncio.sleep(0.01)
            await space.write_many([{"a": n, "b": 99} for n in range(100)], type="T")
            assert await take == {"a": 99, "b": 99}

    asyncio.run(scenario())
    assert alternatives_tested.most <= 25 * TERMS


def test_a_long_pattern_is_tried_on_part_of_a_text_a_step(space, steps, monkeypatch):
    class Counted:
        def __init__(self, expression):
            self.match, self.fullmatch = expression.match, expression.fullmatch
            self.search = steps.counting(expression.search, lambda _, start, end: end - start)

    class Expressions:
        DOTALL, IGNORECASE, escape = like.re.DOTALL, like.re.IGNORECASE, like.re.escape
        compile = staticmethod(lambda *args, compile=like.re.compile: Counted(compile(*args)))

    monkeypatch.setattr(like, "re", Expressions)
    space.define("T")
    space.write_many([{"text": "a" * 100_000 + end} for end in "AB"], type="T")
    assert space.count("T", "text ILIKE ?", f"%{'a' * 997}b%") == 1
    assert steps.work.total() > 200_000
    assert steps.most <= 50_000


def test_long_lists_are_tested_on_a_few_elements_a_step(space, steps, monkeypatch):
    monkeypatch.setitem(clauses.OPERATIONS, "<", steps.counting(clauses.OPERATIONS["<"]))
    space.define("T")
    space.write_many([{"marks": [*range(3000), last]} for last in (0, -100)], type="T")
    assert space.count("T", " OR ".join(f"marks[*] < {n - 100}" for n in range(100))) == 1
    assert steps.work.total() > 300_000
    assert steps.most <= 60_000


def test_rows_far_larger_than_the_average_are_decoded_a_few_a_step(space, steps, monkeypatch):
    space.define("T")
    space.write_many([{"a": 1, "text": "x" * size} for size in [1_000_000] * 20 + [0] * 50_000], type="T")
    load = views.View._store
    monkeypatch.setattr(
        views.View, "_store", steps.counting(load, lambda _, seqs, records, *rest: sum(len(r["text"]) for r in records))
    )
    assert space.count("T", "a = 1") == 50_020
    assert steps.work.total() == 20_000_000
    assert steps.most <= 4_000_000


def test_many_ids_are_looked_up_over_many_steps(space, steps, monkeypatch):
    space.define("T", id="id")
    space.write_many([{"id": n} for n in range(0, 100_000, 7)], type="T")
    monkeypatch.setattr(Identity, "find", steps.counting(Identity.find))
    found = space.read_many("T", "id IN ?", range(limits.QUERY_VALUES - 1, -1, -1))
    assert [entry["id"] for entry in found] == list(range(0, 100_000, 7))
    assert steps.most <= 30_000


@pytest.mark.parametrize(
    ("query", "complaint"),
    [
        (("a IN ?", range(limits.QUERY_VALUES + 1)), "100,000 values"),
        (("a IN ?", range(500_000)), "100,000 values"),
        ((f"a IN ({','.join('1' * (limits.QUERY_VALUES + 1))})",), "100,000 values"),
        (("a IN ?", [UUID(int=n) for n in range(10_001)]), "more than 10,000 values"),
        ((" OR ".join(["a = b"] * 26_000),), "100,000 names"),
        (("a LIKE ? OR b LIKE ?", "_" * 6000, "_" * 6000), "10,000 characters"),
        (("ORDER BY " + ",".join("a" * 2001),), "2,000 items"),
        (({f"a{n}": 1 for n in range(2001)},), "2,000 keys"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_sliced_has_a_limit(space, query, complaint):
    with pytest.raises(TooLarge, match=complaint):
        space.read("T", *query)


@pytest.mark.parametrize("seed", range(5))
def test_views_and_watchers_that_fall_behind_the_writes_catch_up(space, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(Budget, "for_upkeep", lambda *_: rng.choice([0, 0, 1e6]))
    for module in (budget, views, watch):
        monkeypatch.setattr(module, "SLICE_MICROS", 30.0)
    space.define("T", id="id")
    stored = {n: rng.randrange(10) for n in range(3000)}
    space.write_many([{"id": n, "a": a} for n, a in stored.items()], type="T")
    query, expected = "a > 7 ORDER BY a DESC, id", []
    with space.watch("T", "a > 7") as events:
        for _ in range(30):
            for _ in range(rng.randrange(1, 5)):
                n, a = rng.randrange(10), rng.randrange(5, 10)
                space.write({"id": n, "a": a}, type="T")
                expected += [("changed" if a > 7 else "unmatched", n)] * (max(a, stored[n]) > 7)
                stored[n] = a
            matches = sorted((-a, n) for n, a in stored.items() if a > 7)
            assert [(-found["a"], found["id"]) for found in space.read_many("T", query)] == matches
        assert [(event.kind, event.entry["id"]) for event in iter(lambda: events.poll(timeout=0), None)] == expected


def test_long_queries_on_four_partitions(partitioned_server):
    query = " OR ".join(f"(a = {n} AND b = {n})" for n in range(2000))
    with connect(partitioned_server.address) as space:
        space.define("LongQueries", id="a")
        with space.watch("LongQueries", query) as events:
            space.write_many([{"a": n, "b": n + (n % 100 > 0)} for n in range(400)], type="LongQueries")
            assert [events.poll(timeout=30).entry["a"] for _ in range(4)] == [0, 100, 200, 300]
        assert space.select(f"SELECT sum(a) AS n FROM LongQueries WHERE {query}") == [{"n": 600}]
        assert space.take("LongQueries", query + " ORDER BY a DESC") == {"a": 300, "b": 300}
        with pytest.raises(QueryError, match="never closed"):
            space.count("LongQueries", query + " OR a = 'x")
        space.drop_type("LongQueries")


@pytest.mark.parametrize("typed", [True, False], ids=["typed", "open"])
@pytest.mark.parametrize("seed", range(5))
def test_no_query_is_hidden_from_a_record_that_it_matches(seed, typed):
    generator, schema, predicates = Generator(seed, typed=typed), TYPED if typed else OPEN, PredicateIndex()
    records = records_of(schema, generator.entries(40))
    cases = [generator.query() for _ in range(400)]
    bounds = [bind(schema, case.text, case.params, ordered=False) for case in cases]
    for bound in bounds:
        predicates.add(bound, bound, schema)
    for record in records:
        shown = predicates.shares([record])
        assert len(shown) < 0.85 * len(bounds)
        for bound, case in zip(bounds, cases):
            assert bound in shown or not (bound.matches is None or bound.matches(record)), case
    for bound in bounds:
        predicates.remove(bound)
    assert not predicates.shares(records)


START = datetime(2027, 1, 1, tzinfo=UTC)
OWN_QUERIES = {
    "value": lambda n: (("kind = 'job' AND a = ?", n), n),
    "either": lambda n: (("kind = 'job' AND (b = ? OR a BETWEEN ? AND ?)", n, n, n + 0.5), n),
    "numbers": lambda n: (("a >= ? AND a < ?", n, n + 1), n),
    "prefix": lambda n: (("a LIKE ?", f"tenant-{n}/%"), f"tenant-{n}/x"),
    "times": lambda n: (
        ("a BETWEEN ? AND ?", *(START + timedelta(n + half) for half in (0, 0.5))),
        START + timedelta(n),
    ),
}


@pytest.mark.parametrize("shape", OWN_QUERIES)
def test_each_write_is_shown_to_a_few_of_many_watchers_and_waiters(monkeypatch, shape):
    count, shown, shares = 400, [], PredicateIndex.shares
    monkeypatch.setattr(PredicateIndex, "shares", lambda *args: shown.extend(found := shares(*args)) or found)
    queries, values = zip(*map(OWN_QUERIES[shape], range(count)))

    async def scenario():
        async with aio.connect("memory:") as space:
            await space.define("T")
            watches = [await space.watch("T", *query).__aenter__() for query in queries]
            takes = [asyncio.create_task(space.take("T", *query, timeout=60)) for query in queries]
            while (await space.stats())["types"]["T"]["waiters"] < count:
                await asyncio.sleep(0.01)
            for value in values:
                await space.write({"kind": "job", "a": value}, type="T")
            assert [found["a"] for found in await asyncio.gather(*takes)] == list(values)
            for events, value in zip(watches, values):
                assert (await events.poll(timeout=0)).entry["a"] == value

    asyncio.run(scenario())
    assert len(shown) <= 15 * count
