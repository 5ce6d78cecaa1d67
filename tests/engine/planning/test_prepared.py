"""A query is prepared once, and what is kept for that stays within bounds."""

import asyncio

import msgspec
import pytest

from space.engine.planning import access, coverage, queries
from space_client import QueryError, aio, entry


@entry(id="id", routing="shop", ordered=[("owner", "size")], hashed=["owner"])
class Item(msgspec.Struct):
    id: int
    shop: int
    owner: int | None
    size: int = 0


@pytest.fixture
def calls_of(monkeypatch):
    def spy(owner, name):
        calls, original = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **named: calls.append(args) or original(*args, **named))
        return calls

    return spy


def test_new_parameters_need_no_preparing_planning_or_decoding(space, calls_of, examined):
    space.write_many(Item(id, 0, id % 50) for id in range(500))
    prepared, planned = calls_of(coverage, "prepare"), calls_of(access.Route, "__init__")
    for owner in range(50):
        assert space.count(Item, "owner = ?", owner) == space.count(Item, {"owner": owner}) == 10
        assert len(space.read_many(Item, "owner = ? AND size < ? ORDER BY size", owner, 1 + owner)) == 10
        assert space.read(Item, "id = ?", owner).id == owner
    assert (len(prepared), len(planned), examined) == (4, 4, [])


def test_an_id_is_not_taken_for_the_whole_query(space):
    space.write_many([Item(1, 1, None), Item(1, 2, 5)])
    for where, params, shops in [
        ("id = ?", [1], [1, 2]),
        ("id = ? AND shop = ?", [1, 2], [2]),
        ("id = ? AND shop > ?", [1, 1], [2]),
        ("id = ? AND owner = ?", [1, 5], [2]),
        ("id = ? AND owner = ?", [1, None], []),
        ("id IN ? AND owner != ?", [[1, 2], 5], []),
        ({"id": 1, "owner": 5}, [], [2]),
        ({"id": 1, "owner": None}, [], [1]),
    ]:
        assert [item.shop for item in space.read_many(Item, where, *params)] == shops, where
    with pytest.raises(QueryError, match="id is an int"):
        space.read(Item, "id = ?", "1")
    with pytest.raises(QueryError, match=r"has 0 \? but got 1"):
        space.read(Item, {"id": 1}, 1)


def test_a_view_built_for_a_first_call_still_warns_of_what_it_passes_over(tiny, space, caplog):
    def version(kind):
        return entry(name="Reading")(msgspec.defstruct("Reading", [("n", int), ("value", kind)]))

    old, new = version(int), version(int | None)
    space.define(old)
    space.write_many([*(new(n, 1) for n in range(100)), new(100, None), new(101, 1)])
    assert space.read(old, "n > ?", 99) == old(101, 1)
    assert space.count(old) == 102
    assert "passing over entries of Reading" in caplog.text


def test_one_off_queries_push_out_no_repeated_one_and_leave_little(space, calls_of, monkeypatch):
    monkeypatch.setattr(queries, "SELECTIONS_KEPT", 8)
    monkeypatch.setattr(queries, "SIGHTINGS_KEPT", 8)
    space.define(Item)
    bound = calls_of(queries.Queries, "_bind")
    space.count(Item, "size = 1")
    space.count(Item, "size = 1")
    for number in range(200):
        space.count(Item, "owner = ?", number)
        space.count(Item, "owner IN ?", list(range(number * 20)))
    kept, session = bound[0][:2]
    bound.clear()
    space.count(Item, "size = 1")
    assert not bound
    assert len(session.selections) == 1
    assert len(kept._sighted) <= 8


def test_many_waiters_follow_a_field_that_has_come_to_allow_null():
    def version(kind):
        return entry(name="Level")(msgspec.defstruct("Level", [("value", kind)]))

    async def scenario():
        async with aio.connect("memory:") as space:
            await space.define(version(int))
            queries = ["value IS NULL", *(f"value BETWEEN {n} AND {n}.5" for n in range(10))]
            takes = [asyncio.create_task(space.take("Level", text, timeout=5)) for text in queries]
            while (await space.stats())["types"]["Level"]["waiters"] < len(takes):
                await asyncio.sleep(0.01)
            await space.write_many(map(version(int | None), [None, *range(10)]))
            assert [found["value"] for found in await asyncio.gather(*takes)] == [None, *range(10)]

    asyncio.run(scenario())
