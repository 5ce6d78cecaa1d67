"""A transaction sees its own writes, hides them from others, and commits only if what it saw is still so."""

from dataclasses import dataclass

import pytest

from space.wire import commands, limits
from space.wire.codec.values import pack
from space.wire.commands import Begin, Commit, Read, Rollback, Take
from space_client import Conflict, SchemaError, connect, entry
from tests.simulation.ops import rows_of
from tests.simulation.scripted import ITEMS, write
from tests.support.entries import Note, Order, background, ids

pytestmark = pytest.mark.interfaces


@entry(id="id", unique=["email"], version="version")
@dataclass
class Account:
    id: int
    email: str
    balance: int = 0
    version: int = 0


def test_its_writes_are_seen_by_itself_alone_in_every_way_of_reading(space, other):
    space.write_many([Order(1, 3), Order(2, 5), Order(3, 7)])
    with space.transaction() as tx:
        tx.write_many([Order(4, 1), Order(3, 2)])
        assert tx.change(Order, "priority < 3", set={"note": "mine"}) == 2
        assert tx.take(Order, {"id": 1}) == Order(1, 3)
        assert ids(tx.read_many(Order, "priority > 0")) == [4, 3, 2]
        assert ids(tx.scan(Order)) == [2, 3, 4]
        assert tx.get_many(Order, [1, 3]) == [None, Order(3, 2, "mine")]
        assert (tx.count(Order), tx.select("SELECT sum(priority) AS n FROM Order")) == (3, [{"n": 8}])
        assert other.read_many(Order) == [Order(2, 5), Order(3, 7)]
        assert other.status(Order, 1).state == "held"
    assert other.read_many(Order, state="any") == [Order(2, 5), Order(3, 2, "mine"), Order(4, 1, "mine")]


def test_it_can_take_and_clear_what_it_wrote(space):
    space.write_many([Order(1), Order(2)])
    with space.transaction() as tx:
        tx.write_many([Order(1, 1), Order(3, 2), Order(4, 3)])
        assert tx.take(Order, "priority > 0") == Order(1, 1)
        assert tx.clear(Order, "id IN (2, 3)") == 2
    assert space.read_many(Order, state="any") == [Order(4, 3)]


def test_a_rollback_costs_no_attempt_and_wakes_a_waiter(space, other):
    space.write(Order(1))
    with pytest.raises(KeyError), space.transaction() as tx:
        tx.take(Order)
        tx.write(Note("never"))
        claiming = background(other.claim, Order, timeout=10)
        raise KeyError
    assert (claiming.result(10).attempt, space.count(Note)) == (1, 0)


def test_a_refused_call_leaves_the_transaction_as_it_was(space):
    with space.transaction() as tx:
        tx.write(Order(1))
        with pytest.raises(Conflict):
            tx.write_many([Order(2), Order(1)], if_exists="fail")
        with pytest.raises(SchemaError):
            tx.change(Order, set={"priority": "high"})
    assert space.read_many(Order) == [Order(1)]


@pytest.mark.parametrize(
    ("look", "interfere"),
    [
        (lambda tx: tx.get(Order, 1), lambda space: space.write(Order(1, 2))),
        (lambda tx: tx.read(Order), lambda space: space.take(Order)),
        (lambda tx: tx.take(Order), lambda space: space.write(Order(1, 2))),
        (lambda tx: tx.select("SELECT priority FROM Order"), lambda space: space.change(Order, add={"priority": 1})),
        (lambda tx: tx.change(Order, add={"priority": 1}), lambda space: space.change(Order, add={"priority": 1})),
        (lambda tx: tx.get(Order, 2), lambda space: space.write(Order(2))),
        (lambda tx: tx.take(Order, "id = 2"), lambda space: space.write(Order(2))),
        (lambda tx: tx.read(Order, {"id": 2}), lambda space: space.write(Order(2))),
        (lambda tx: tx.write(Order(2), if_exists="skip"), lambda space: space.write(Order(2))),
    ],
)
def test_what_it_saw_must_still_be_so(space, other, look, interfere):
    space.write(Order(1))
    with pytest.raises(Conflict), space.transaction() as tx:
        look(tx)
        tx.write(Note("never"))
        interfere(other)
    assert (space.count(Note), space.count(Order, state="held")) == (0, 0)


def test_taking_by_id_what_another_holds_is_a_conflict(space, other):
    space.write(Order(1))
    other.claim(Order)
    with pytest.raises(Conflict, match="held by another"), space.transaction() as tx:
        tx.take(Order, "id = ?", 1, timeout=30)


def test_it_does_not_wait_long_while_holding(monkeypatch):
    monkeypatch.setattr(limits, "TRANSACTION_WAIT_SECONDS", 0.05)
    with connect("memory:") as space, space.transaction() as tx:
        assert tx.take(Note, timeout=0.1) is None
        space.write(Order(1))
        tx.take(Order)
        with pytest.raises(Conflict, match="while holding"):
            tx.take(Note, timeout=None)


def test_unique_keys_may_be_swapped_and_versions_rise_once(space):
    space.write_many([Account(1, "a"), Account(2, "b")])
    with space.transaction() as tx:
        tx.write(Account(1, "b"))
        tx.change(Account, "id = 2", set={"email": "a"})
    assert space.read_many(Account) == [Account(1, "b", 0, 1), Account(2, "a", 0, 1)]
    with pytest.raises(Conflict, match="unique"), space.transaction() as tx:
        tx.write(Account(3, "a"))


def test_a_transaction_s_write_hides_a_namesake_that_came_later(world):
    transaction = world.ask(Begin(0))
    world.ask(write(1, code=7, transaction=transaction))
    world.ask(write(1))
    for look in commands.Get(0, ITEMS, pack([1]), None, transaction), Read(0, ITEMS, None, 0, transaction):
        assert [row.code for row in rows_of(world.ask(look))] == [7]


def test_a_rollback_leaves_delayed_what_the_transaction_replaced_and_took(world):
    world.ask(write(1, delay=60))
    for end, left in (Rollback, [1]), (Commit, []):
        transaction = world.ask(Begin(0))
        world.ask(write(1, transaction=transaction))
        assert world.ask(Take(0, ITEMS, transaction=transaction))
        assert world.ask(end(0, transaction)) is None
        assert world.ids("delayed") == world.ids("any") == left
