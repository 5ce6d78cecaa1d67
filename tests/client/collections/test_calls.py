"""What each call of a collection does, and what it refuses."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from math import inf, nan
from uuid import UUID

import pytest

from space.wire import limits
from space.wire.collections import VALUES_TYPE
from space_client import Conflict, Denied, Full, QueryError, SchemaError, TooLarge, connect
from tests.support import eventually
from tests.support.entries import background


@dataclass
class Point:
    x: int


def waiters(space, name):
    return space.stats()["collections"].get(name, {}).get("waiters", 0)


def test_each_kind_has_its_order(space, name):
    queue, stack, deque = space.queue(name), space.stack(name + "s"), space.deque(name + "d")
    assert queue.push(1, [2, 3]) == stack.push(1, [2, 3]) == deque.push_front(1, [2, 3]) == (2, 2, [])
    assert (queue.pop(), stack.pop(), deque.pop_front()) == (1, [2, 3], [2, 3])
    deque.push_back(4, 5, 6, 7)
    assert (deque.pop_back(), deque.pop_back_many(2), deque.pop_front_many(9)) == (7, [6, 5], [1, 4])
    assert (queue.pop_many(0, timeout=None), queue.length(), queue.pop_many(None)) == ([], 1, [[2, 3]])
    assert (queue.pop(), queue.pop(timeout=0.01), queue.pop_many(3), queue.slice()) == (None, None, [], [])


def test_values_keep_their_types(space, name):
    values = [None, 1, 1.0, True, "1", b"1", [1], (1,), Decimal("1.0"), 2**63 - 1, UUID(int=1), date(2027, 1, 2)]
    values += [timedelta(1), datetime(2027, 1, 2, tzinfo=UTC), {"b": (1, {2: 3}), "a": None}, "x" * 99, "x" * 100]
    queue = space.queue(name)
    assert queue.push(*values, *values, unique=True).added == len(values)
    assert queue.index_many(values) == list(range(len(values)))
    assert repr(queue.pop_many(99)) == repr(values)


def test_equal_values_of_one_type_match(space, name):
    queue = space.queue(name)
    queue.push({"a": [{"x": 1, "y": 2}], (1, 2): 0}, 0.0, nan, Decimal("1.50"), Decimal("1." + "0" * 40 + "1"))
    found = queue.index_many([{(1, 2): 0, "a": [{"y": 2, "x": 1}]}, -0.0, -nan, Decimal("1.5"), Decimal(1), 0])
    assert found == [0, 1, 2, 3, None, None]


def test_capacity_and_overflow(space, name):
    capped, overflowing = space.queue(name, capacity=3), space.queue(name, capacity=3, overflow=True)
    capped.push(1, 2)
    with pytest.raises(Full, match="no room for 2 more"):
        capped.push(3, 4)
    assert capped.push(2, 3, 3, unique=True) == (3, 1, [])
    assert overflowing.push(4, 5, 6, 7) == (3, 4, [1, 2, 3, 4])
    assert capped.slice() == [5, 6, 7]


def test_only_if(space, name):
    stack = space.stack(name)
    assert stack.push(1, only_if="exists") == (0, 0, [])
    assert stack.push(2, only_if="absent") == (1, 1, [])
    assert stack.push(3, only_if="absent") == (1, 0, [])
    assert stack.push(4, only_if="exists") == (2, 1, [])


def test_scores_stay_exact(space, name):
    ranking = space.priority_queue(name)
    ranking.push({"c": 2**53 + 1, "a": float(2**53), "b": 2**53, "last": inf, "first": -(2**63)})
    ranking.push([({"un": "hashable"}, 0.1)])
    assert ranking.between(2**53 + 1, 2**63 - 1) == [("c", 2**53 + 1)]
    assert repr(ranking.between(2**53, 2**53)) == repr([("a", float(2**53)), ("b", 2**53)])
    assert ranking.pop_many(2) == [("first", -(2**63)), ({"un": "hashable"}, 0.1)]


def test_a_new_score_takes_no_room_and_keeps_the_place_among_equals(space, name):
    ranking = space.priority_queue(name, capacity=2)
    ranking.push({"a": 5, "b": 1})
    assert ranking.push({"a": 1}) == ranking.push({"b": 0}, unique=True) == (2, 0, [])
    assert ranking.slice() == [("a", 1), ("b", 1)]
    with pytest.raises(Full):
        ranking.push({"a": 9, "c": 0})
    assert space.priority_queue(name, capacity=2, overflow=True).push({"c": 0}) == (2, 1, [("b", 1)])


def test_waiting_pops_are_served_in_arrival_order(space, name):
    queue, pops = space.queue(name), []
    for count in (1, 2, 3):
        pops.append(background(queue.pop_many, 2, timeout=None))
        eventually(lambda count=count: waiters(space, name) == count)
    queue.push(1, 2, 3)
    queue.push(4)
    assert [pop.result(30) for pop in pops] == [[1, 2], [3], [4]]
    assert name not in space.stats()["collections"]


def test_lifetime(space, name):
    queue = space.queue(name)
    assert (queue.expire(100), queue.ttl()) == (False, None)
    queue.push(1)
    assert queue.expire(datetime.now(UTC) + timedelta(seconds=100))
    queue.push(2)
    assert 50 < queue.ttl() <= 100
    assert (queue.expire(None), queue.ttl()) == (True, None)
    queue.expire(timedelta(milliseconds=20))
    eventually(lambda: queue.length() == 0)
    queue.push(1, 2)
    assert (queue.ttl(), queue.destroy(), queue.destroy()) == (None, 2, 0)


def test_a_name_is_of_one_kind_while_it_has_values(space, name):
    space.queue(name).push(1)
    stack = space.stack(name)
    for call in (lambda: stack.push(2), stack.pop, stack.length, stack.destroy, stack.ttl):
        with pytest.raises(Conflict, match="is a queue, not a stack"):
            call()
    assert space.queue(name).pop() == 1
    assert stack.push(2).length == 1


def test_bad_input_adds_nothing(space, name):
    queue, ranking = space.queue(name), space.priority_queue(name)
    for value in (object(), {1}, Point(1), 2**64, datetime(2027, 1, 2), "\ud800"):
        with pytest.raises(SchemaError):
            queue.push(1, value)
    for score in (nan, "1", None, True, 2**63, Fraction(1, 3)):
        with pytest.raises(SchemaError, match="a score must be"):
            ranking.push({"fine": 1, "bad": score})
    for call in (
        lambda: ranking.push("ab"),
        lambda: ranking.push([1, 2]),
        lambda: queue.push(1, only_if="sometimes"),
        lambda: queue.pop_many(-1),
        lambda: queue.slice(0.5),
        lambda: queue.slice(0, 1, 0),
        lambda: queue.expire(-1),
        lambda: space.queue(""),
        lambda: space.queue(name, capacity=-1),
        lambda: space.queue(name, overflow=True),
        lambda: space.stack(name, capacity=1, overflow=True),
    ):
        with pytest.raises(QueryError):
            call()
    assert queue.length() == 0


def test_a_blocking_collection_reads_like_a_list():
    with connect("memory:") as space:
        queue = space.queue("q")
        queue.push(*"abc")
        assert (len(queue), queue[0], queue[-1], queue[1:], queue[: 10**30 : 2]) == (3, "a", "c", [*"bc"], [*"ac"])
        assert (list(queue), list(reversed(queue)), "b" in queue, "z" in queue) == ([*"abc"], [*"cba"], True, False)
        for outside in (3, -4):
            with pytest.raises(IndexError):
                queue[outside]


def test_the_values_type_is_out_of_reach():
    with connect("memory:") as space:
        space.queue("q").push(1)
        assert (space.describe(), space.stats()["types"], space.drop_type(VALUES_TYPE)) == ([], {}, 0)
        assert space.stats()["collections"] == {"q": {"kind": "queue", "length": 1, "waiters": 0, "ttl": None}}
        with pytest.raises(SchemaError):
            space.define(VALUES_TYPE)
        assert space.queue("q").pop() == 1


def test_size_limits(monkeypatch):
    monkeypatch.setattr(limits, "ENTRY_BYTES", 1000)
    monkeypatch.setattr(limits, "COMMIT_BYTES", 3000)
    with connect("memory:") as space:
        queue, value = space.queue("q"), b"x" * 900
        for _ in range(5):
            queue.push(value)
        for call in (
            lambda: queue.push(1, b"x" * 1001),
            lambda: queue.push(*[value] * 4),
            lambda: queue.push(*range(100)),
            lambda: space.queue("q", capacity=1, overflow=True).push(1),
            queue.slice,
        ):
            with pytest.raises(TooLarge):
                call()
        assert (queue.pop_many(None), queue.pop_many(None)) == ([value] * 3, [value] * 2)


def test_a_read_only_token_can_only_look(start_server):
    server = start_server("--token", "full", "--read-token", "look")
    with connect(server.address, token="full") as space, connect(server.address, token="look") as reader:
        space.queue("q").push(1)
        queue = reader.queue("q")
        for call in (lambda: queue.push(2), queue.pop, queue.destroy, lambda: queue.expire(1)):
            with pytest.raises(Denied):
                call()
        assert (len(queue), queue[:], queue.index(1), queue.ttl()) == (1, [1], 0, None)
