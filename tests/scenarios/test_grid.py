"""Changing, watching and indexing live state."""

import time
from dataclasses import dataclass, field

import pytest

from space.wire import limits
from space_client import Conflict, Lagged, QueryError, SchemaError, connect, entry
from tests.support.entries import Order, Proxy, background, ids


@dataclass
class Address:
    city: str
    floor: int = 0


@entry(id="id", unique=["email"], hashed=["home.city", "tags[*]"], version="version")
@dataclass
class Person:
    id: int
    email: str | None
    home: Address | None = None
    tags: list[str] = field(default_factory=list)
    visits: int = 0
    version: int = 0


def kinds(watch):
    return [(event.kind, event.entry.id) for event in iter(lambda: watch.poll(timeout=0.1), None)]


def test_every_edit_and_its_indexes(space):
    space.write(Person(1, "a", Address("Oslo"), ["x", "y"]))
    edits = {"set": {"home.city": "Rome"}, "add": {"visits": 2}, "append": {"tags": "z"}, "remove": {"tags": "x"}}
    assert space.change(Person, "tags[*] = 'x'", unset=["email"], **edits) == 1
    expected = Person(1, None, Address("Rome"), ["y", "z"], 2, 1)
    assert space.read(Person, "home.city = 'Rome'") == space.read(Person, "tags[*] = 'z'") == expected
    assert space.count(Person, "home.city = 'Oslo'") == space.count(Person, "tags[*] = 'x'") == 0
    assert "hashed index on (tags[*])" in space.explain(Person, "tags[*] = 'z'")


def test_a_queued_job_is_reprioritised_and_wakes_a_waiter(space, other):
    space.write_many([Order(1, 5), Order(2, 9)])
    taking = background(other.take, Order, "priority < 3", timeout=10)
    space.change(Order, "id = ?", 2, set={"priority": 1})
    assert taking.result(10) == Order(2, 1)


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


def test_a_stale_version_is_refused(space):
    space.write(Person(1, "a"))
    mine, theirs = space.get(Person, 1), space.get(Person, 1)
    space.write(theirs)
    with pytest.raises(Conflict, match="version 1, not 0"):
        space.write(mine)


def test_a_lease_is_renewed(space):
    space.write_many([Order(1), Order(2)], ttl=0.5)
    assert space.change(Order, "id = 1", ttl=60) == 1
    time.sleep(0.55)
    assert ids(space.read_many(Order)) == [1]


def test_a_unique_key_holds_in_every_state_but_not_for_null(space):
    space.write_many([Person(1, "a"), Person(2, None), Person(3, None)])
    claim = space.claim(Person)
    space.write(Person(1, "b"))
    for email in "ab":
        with pytest.raises(Conflict):
            space.write(Person(4, email))
    claim.done()
    assert space.write(Person(4, "a"))


def test_a_unique_index_that_the_entries_break_is_not_added(space):
    space.define("Event", id="key")
    space.write_many(({"key": key, "code": key % 4999} for key in range(5000)), type="Event")
    with pytest.raises(Conflict, match="code = 0"):
        space.define("Event", id="key", unique=["code"])
    assert space.write({"key": -1, "code": 7}, type="Event")
    space.clear("Event", "key IN (-1, 4999)")
    space.define("Event", id="key", unique=["code"])
    with pytest.raises(Conflict):
        space.write({"key": -1, "code": 7}, type="Event")
    space.drop_index("Event", "code")
    assert space.write({"key": -1, "code": 7}, type="Event")
    assert "index" not in space.explain("Event", "code = 7")


def test_an_index_and_a_select_go_in_slices_while_others_work(space, other):
    space.define("Event", id="key")
    space.write_many(({"key": key, "size": key % 100, "coins": 1} for key in range(40_000)), type="Event")
    adding = background(other.define, "Event", id="key", ordered=["size"])
    summing = background(other.select, "SELECT sum(coins) AS coins FROM Event")
    moves = 0
    while not moves or not (adding.done() and summing.done()):
        with space.transaction() as tx:
            tx.change("Event", {"key": moves}, add={"coins": 5}, set={"size": 100})
            tx.change("Event", {"key": 39_999 - moves}, add={"coins": -5})
        moves += 1
    assert (adding.result(), summing.result()) == (None, [{"coins": 40_000}])
    assert "ordered index on (size)" in space.explain("Event", "size = 100")
    assert [event["key"] for event in space.read_many("Event", "size = 100")] == list(range(moves))


def test_a_scan_gives_each_entry_once_while_they_change_state(space):
    space.write_many(Order(id) for id in range(2500))
    seen = []
    for order in space.scan(Order, state="any"):
        if not seen:
            claims = space.claim_many(Order, "id < 10 OR id > 2490")
        elif len(seen) == 1500:
            claims[0].release()
        seen.append(order.id)
    assert seen == list(range(2500))


def test_a_watch_sees_all_five_kinds_and_only_commits(space):
    with space.watch(Order, "priority < 5") as watch:
        space.write_many([Order(1, 1), Order(2, 9)])
        space.change(Order, add={"priority": 1})
        with pytest.raises(KeyError), space.transaction() as tx:
            tx.take(Order)
            tx.write(Order(7, 1))
            raise KeyError
        space.write(Order(1, 8))
        space.write(Order(3, 1))
        space.claim(Order, {"id": 3}).done()
        space.write(Order(4, 1), ttl=0.01)
        expected = [("written", 1), ("changed", 1), ("unmatched", 1), ("written", 3), ("taken", 3), ("written", 4)]
        assert [(event.kind, event.entry.id) for _, event in zip(range(7), watch)] == [*expected, ("expired", 4)]


def test_a_watcher_too_far_behind_is_told(monkeypatch):
    monkeypatch.setattr(limits, "WATCH_BACKLOG_EVENTS", 10)
    with connect("memory:") as space, space.watch(Order) as watch:
        space.write_many(Order(id) for id in range(11))
        with pytest.raises(Lagged):
            watch.poll()


def test_a_watch_has_no_gap_across_a_reconnect_and_lags_after_a_restart(server, tmp_path):
    proxy = Proxy(server, "grpc", tmp_path)
    with connect(server.address) as writer, connect(proxy.address) as space, space.watch(Order) as watch:
        proxy.muted = True
        first = background(watch.poll, timeout=20)
        writer.write_many([Order(1), Order(2)])
        proxy.cut()
        writer.write(Order(3))
        assert (first.result(20).entry.id, kinds(watch)) == (1, [("written", 2), ("written", 3)])
        proxy.refusing = True
        server.restart()
        proxy.refusing = False
        with pytest.raises(Lagged):
            watch.poll()
    proxy.close()
