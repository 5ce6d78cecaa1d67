"""One pass through each of the larger features, to show that both SDKs carry it over every link."""

import stat
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from space_client import Conflict, HoldLost, JobFailed, QueryError, Reject, SchemaError, SpaceError, StorageError
from tests.support.entries import Note, Order, background, ids
from tests.support.waiting import eventually


def test_a_claim_ends_with_its_block(space):
    assert space.regulate(Order, backoff=timedelta(0))["backoff"] == 0
    space.write(Order(1))
    with pytest.raises(ZeroDivisionError), (claim := space.claim(Order)):
        claim.write(Note("never"))
        raise ZeroDivisionError("oops")
    assert "Traceback" in space.status(Order, 1).reason
    with pytest.raises(Reject), space.claim(Order, timeout=10):
        raise Reject("no")
    assert [(each.state, each.attempt) for each in space.statuses(Order, state="dead")] == [("dead", 2)]
    assert space.revive(Order) == 1
    with (claim := space.claim(Order)) as order:
        assert (order, claim.type, claim.attempt, claim.redelivered, claim.lost) == (Order(1), "Order", 1, False, False)
        assert abs(claim.written_at - datetime.now(UTC)) < timedelta(minutes=1)
        claim.write(Note("receipt"))
    assert space.statuses(Order, [1]) == [None]
    assert space.take_many(Note) == [Note("receipt")]
    assert not claim.lost
    assert space._connection.conversation.held == {}


def test_a_late_holder_is_told(space, other):
    space.write(Order(1))
    claim = space.claim(Order)
    other.clear(Order, state="held")
    eventually(lambda: claim.lost)
    with claim, pytest.raises(HoldLost):
        claim.done()
    assert claim.lost


def test_a_claim_that_cannot_be_done_is_not_left_held(space, interface):
    space.write_many([Order(1), Order(2), Order(3)])
    with pytest.raises(SchemaError, match="result"):
        space.claim(Order).done(object())
    refusal = QueryError if interface[0].isdigit() else Conflict  # a conditional write is not forwarded
    with pytest.raises(refusal), (claim := space.claim(Order)):
        claim.write(Order(3), if_exists="fail")
    assert [each.state for each in space.statuses(Order, [1, 2, 3])] == ["dead", "delayed", "ready"]


def test_closing_releases_at_no_cost(space, other):
    space.write(Order(1))
    other.claim(Order)
    other.close()
    claim = space.claim(Order)
    assert (claim.attempt, claim.redelivered) == (1, False)


def test_a_transaction_commits_or_rolls_back(space):
    space.write(Order(1))
    with pytest.raises(KeyError), space.transaction() as tx:
        tx.write(Note(str(tx.take(Order).id)))
        raise KeyError
    with space.transaction() as tx:
        tx.write(Note(str(tx.take(Order).id)))
        assert (tx.count(Note), space.count(Note)) == (1, 0)
    assert (space.count(Order), space.read_many(Note)) == (0, [Note("1")])
    with pytest.raises(SpaceError, match="not open"):
        tx.write(Note("late"))


def test_change_select_and_scan(space):
    space.write_many([Order(n, n % 2) for n in range(2500)])
    assert space.change(Order, "id = ?", 0, set={"note": "first"}, add={"priority": 1}) == 1
    assert space.select("SELECT count(*) AS n FROM Order WHERE priority = ?", 1) == [{"n": 1251}]
    assert ids(space.scan(Order)) == list(range(2500))
    assert "Order" in str(space.stats())


def test_a_watch_collects_from_its_call_until_it_is_closed(space):
    with space.watch(Order, "priority < 5") as events:
        space.write_many([Order(1, 1), Order(2, 9)])
        space.take(Order)
        assert [(event.kind, event.entry.id) for event in (next(events), next(events))] == [
            ("written", 1),
            ("taken", 1),
        ]
        assert events.poll() is None
        rest = background(list, events)
    assert rest.result(10) == []


@dataclass
class Total:
    cents: int


def test_futures(space, other, sdk):
    done, failed, cancelled = space.submit(Order(1), returns=Total), space.submit(Order(2)), space.submit(Order(3))
    found = other.future(Order, 1)
    shared = [other.submit(Order(1), if_exists="skip"), other.submit({"id": 1}, type="Order", if_exists="skip")]
    first, second = other.claim_many(Order, limit=2)
    first.done(Total(250))
    second.fail("out of stock", retry=False)
    assert (done.result(10), found.result(10)) == (Total(250), {"cents": 250})
    assert [each.result(10) for each in shared] == [{"cents": 250}] * 2
    with pytest.raises(JobFailed, match="out of stock"):
        failed.result(10)
    assert cancelled.cancel()
    assert cancelled.cancelled()
    assert space.get(Order, 3) == (None if sdk == "blocking" else Order(3))
    with pytest.raises(JobFailed, match="no Order"):
        space.future(Order, 4)


def test_a_backup_is_private_and_appears_whole(space, tmp_path):
    space.write(Order(1))
    size = space.backup(tmp_path / "copy")
    [file] = tmp_path.iterdir()
    assert (file.name, file.stat().st_size, stat.S_IMODE(file.stat().st_mode)) == ("copy", size, 0o600)
    assert size > 0
    with pytest.raises(StorageError, match="nowhere"):
        space.backup(tmp_path / "nowhere" / "copy")
