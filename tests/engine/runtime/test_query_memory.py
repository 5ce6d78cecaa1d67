"""What indexes, views, queries and watchers keep is counted, close to its real size, and stays under the ceiling."""

import asyncio
import gc
import tracemalloc
from contextlib import contextmanager, suppress

import psutil
import pytest

from space.wire.limits import INDEX_KEYS_PER_ENTRY, MIB
from space_client import Full, Lagged, TooLarge, aio, connect

CEILING = 32 * MIB


@pytest.fixture
def served(start_server):
    """A client of a real process, and how much that process has grown."""
    server = start_server("--memory-ceiling", f"{CEILING // MIB}MiB", data=None)
    with connect(server.address) as space:
        space.define("T")
        space.count("T", "a = 1")
        process = psutil.Process(server.pid)
        before = process.memory_info().rss
        yield space, lambda: process.memory_info().rss - before


def used(space):
    return space.stats()["memory_bytes"]


def fill(space, make, count=10**9, batch=100):
    with suppress(Full):
        for start in range(0, count, batch):
            space.write_many(map(make, range(start, start + batch)), type="T")


@contextmanager
def counted_closely(space):
    """The growth in `stats` is within 30% of what Python has allocated and not freed."""
    before = used(space)
    tracemalloc.start()
    try:
        yield
        counted = used(space) - before
        gc.collect()
        assert counted == pytest.approx(tracemalloc.get_traced_memory()[0], rel=0.3)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("index", "make"),
    [
        ("tags[*]", lambda n: {"tags": [f"tag-{n}-{position}" for position in range(50)]}),
        ("text", lambda n: {"text": f"{n:2000}"}),
    ],
    ids=["tags", "long keys"],
)
def test_an_index_fills_the_ceiling_and_no_more(served, index, make):
    space, growth = served
    space.define("T", hashed=[index])
    empty = used(space)
    with pytest.raises(Full):
        space.write_many(map(make, range(12_000 if index == "text" else 6000)), type="T")
    fill(space, make)
    assert used(space) == pytest.approx(growth(), rel=0.3)
    assert growth() <= 1.5 * CEILING
    space.clear("T")
    assert used(space) - empty < MIB


@pytest.mark.parametrize(
    "indexes",
    [
        {"ordered": ["n"]},
        {"hashed": ["third"]},
        {"ordered": [("name", "n")]},
        {"hashed": ["tags[*]"]},
        {"hashed": [("name", "tags[*]")]},
    ],
    ids=str,
)
@pytest.mark.parametrize("typed", [True, False], ids=["typed", "open"])
def test_each_kind_of_index_is_counted_until_it_is_dropped(space, indexes, typed):
    fields = {"n": int, "third": int, "name": str, "tags": list[str]} if typed else None
    space.define("T", fields=fields)
    fill(space, lambda n: {"n": n, "third": n // 3, "name": f"name {n}", "tags": [f"{n % 500}", f"t{n}"]}, 6000, 2000)
    before = used(space)
    with counted_closely(space):
        space.define("T", fields=fields, **indexes)
    ((paths,),) = indexes.values()
    space.drop_index("T", paths)
    assert used(space) - before < 20_000


def test_an_entry_with_too_many_keys_is_refused(space):
    both, long = [("a[*]", "b[*]")], list(range(2000))
    space.define("T", id="id", hashed=both)
    space.write({"id": 1, "a": long, "b": [1]}, type="T")
    space.write({"id": 2, "a": [0] * 2000, "b": long}, type="T")

    def in_a_transaction():
        with space.transaction() as tx:
            tx.write({"id": 3, "a": long, "b": long}, type="T")

    for refused in [
        lambda: space.write_many([{"id": 3}, {"id": 4, "a": long, "b": long}], type="T"),
        lambda: space.change("T", {"id": 1}, set={"b": long}),
        in_a_transaction,
    ]:
        with pytest.raises(TooLarge, match=f"4,000,000 keys .* limit is {INDEX_KEYS_PER_ENTRY:,}"):
            refused()
    assert [entry["b"] for entry in space.read_many("T")] == [[1], long]
    space.define("Unindexed")
    space.write({"a": long, "b": long}, type="Unindexed")
    with pytest.raises(TooLarge, match="4,000,000 keys"):
        space.define("Unindexed", hashed=both)
    assert space.stats()["types"]["Unindexed"]["indexes"] == []


def test_an_index_that_would_pass_the_ceiling_is_not_defined(served):
    space, growth = served
    fill(space, lambda n: {"tags": [f"tag-{n}-{position}" for position in range(50)]}, 10_000)
    before = used(space)
    with pytest.raises(Full):
        space.define("T", hashed=["tags[*]"])
    assert growth() <= 1.5 * CEILING
    assert used(space) - before < MIB
    assert space.count("T", "tags[*] = 'tag-7-7'") == 1


def test_views_are_a_cache_that_refuses_no_write(served):
    space, growth = served
    fill(space, lambda n: {"a": n, "b": -n}, 30_000, 1000)

    async def read_at_once():
        async with aio.connect(space.address) as other:
            return await asyncio.gather(*(other.read("T", "a > ? ORDER BY b", n) for n in range(15, 30)))

    found = [space.read("T", "a > ? ORDER BY b", n) for n in range(15)] + asyncio.run(read_at_once())
    assert found == [{"a": 29_999, "b": -29_999}] * 30
    assert growth() <= CEILING
    fill(space, lambda n: {"text": "x" * 1000})
    assert space.count("T") - 30_000 > 18_000
    assert growth() <= 1.5 * CEILING


def test_a_view_is_counted(space):
    space.define("T")
    fill(space, lambda n: {"a": n, "b": f"name {n}"}, 12_000, 2000)
    with counted_closely(space):
        assert space.read("T", "a > 5 ORDER BY b DESC")["a"] == 9999


def test_a_query_that_needs_too_much_memory_is_refused(served):
    space, _ = served
    fill(space, lambda n: {"text": f"{n:5000}"})
    before, count = used(space), space.count("T")
    for query in [
        lambda: space.read("T", "ORDER BY text"),
        lambda: space.select("SELECT count(DISTINCT text) FROM T"),
        lambda: space.select("SELECT text FROM T GROUP BY text"),
        lambda: space.select("SELECT * FROM T"),
    ]:
        with pytest.raises(Full, match="needs more memory"):
            query()
        assert used(space) - before < MIB
    assert space.select("SELECT count(text) AS n FROM T") == [{"n": count}]


def test_prepared_queries_keep_to_their_share(served):
    space, growth = served
    for n in range(150):
        text = " OR ".join(f"(a = {n + term} AND b = 'x')" for term in range(100))
        for _ in range(2):
            space.read("T", text)
            space.read("T", "a IN ?", range(n, n + 1200))
    assert growth() < CEILING / 4


def test_a_long_query_counts_once_for_all_that_use_it(served):
    space, _ = served
    text = " OR ".join(f"(a = {n} AND b = 'x')" for n in range(2000))
    fill(space, lambda n: {"a": n}, 100)
    watches = [space.watch("T", text) for _ in range(10)]
    assert [space.take("T", text, timeout=0.01) for _ in range(3)] == [None] * 3
    assert used(space) < CEILING / 2
    space.write({"a": 7, "b": "x"}, type="T")
    assert {next(watch).entry["a"] for watch in watches} == {7}


def test_waiters_are_counted_and_refused_past_the_ceiling(served):
    space, growth = served

    async def scenario():
        async with aio.connect(space.address) as other:
            takes = []
            while not any(take.done() for take in takes):
                values = range(len(takes) * 10**5, len(takes) * 10**5 + 10_000)
                takes.append(asyncio.create_task(other.take("T", "a IN ?", values, timeout=None)))
                await asyncio.sleep(0)
                await other.count("T")
            assert isinstance(next(take for take in takes if take.done()).exception(), Full)
            assert used(space) == pytest.approx(growth(), rel=0.3)
            assert growth() <= 1.5 * CEILING
            for take in takes:
                take.cancel()
            await asyncio.gather(*takes, return_exceptions=True)
            await other.count("T")
            assert used(space) < CEILING / 8

    asyncio.run(scenario())


def test_watchers_that_do_not_read_lag_rather_than_fill_the_space(served):
    space, growth = served
    idle, kept_up = [space.watch("T", "n >= ?", -n) for n in range(20)], space.watch("T", "n = 0")
    for _ in range(50):
        fill(space, lambda n: {"n": n, "text": "x" * 10_000}, 100)
        assert space.clear("T") == 100
        assert [next(kept_up).kind for _ in range(2)] == ["written", "taken"]
    assert growth() < CEILING / 2
    with pytest.raises(Lagged):
        next(idle[0])


def test_unread_events_are_counted_until_the_watch_closes(space):
    space.define("T")
    space.count("T")
    before = used(space)
    with counted_closely(space):
        watches = [space.watch("T") for _ in range(5)]
        for _ in range(10):
            fill(space, lambda n: {"text": "x" * 1000}, 200, 200)
            space.clear("T")
    for watch in watches:
        watch.close()
    assert used(space) - before < 30_000
