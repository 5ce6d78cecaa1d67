"""The lifecycle of a claimed entry: failures, back-off, death, results, and the writes that a claim carries."""

import time

import pytest

from space_client import Conflict, Full, HoldLost, Reject
from tests.engine.samples import Chore
from tests.support import eventually
from tests.support.entries import Note, Order, ids

pytestmark = pytest.mark.interfaces


def test_failures_back_off_and_end_in_death_until_revived(space):
    space.regulate(Order, max_attempts=3, backoff=0.05)
    space.write(Order(1))
    for attempt in (1, 2, 3):
        claim = space.claim(Order, timeout=5)
        assert claim.attempt == attempt
        with pytest.raises(ZeroDivisionError), claim:
            _ = 1 / 0
    status = space.status(Order, 1)
    assert (status.state, status.attempt) == ("dead", 3)
    assert "ZeroDivisionError" in status.reason
    assert (space.count(Order), space.count(Order, state="dead"), space.get(Order, 1)) == (0, 1, Order(1))
    assert space.revive(Order, "id = ?", 1) == 1
    assert space.claim(Order).attempt == 1


def test_a_backing_off_entry_is_delayed_and_a_rejected_one_dead(space):
    space.regulate(Order, backoff=100)
    space.write_many([Order(1), Order(2), Order(3)])
    space.claim(Order).fail("later")
    with pytest.raises(Reject), space.claim(Order):
        raise Reject("never")
    space.claim(Order).release(delay=100)
    found = space.statuses(Order, state="any")
    assert [(each.state, each.attempt) for each in found] == [("delayed", 1), ("dead", 1), ("delayed", 0)]
    space.write(Order(2, 1))
    assert space.take(Order) == Order(2, 1)


def test_an_entry_keeps_its_place_when_given_back_replaced_or_changed(space):
    space.write_many(Order(id) for id in range(4))
    space.claim(Order).release()
    space.write(Order(1, note="replaced"))
    space.change(Order, "id = 2", set={"note": "changed"})
    assert ids(space.take_many(Order, "priority > 0")) == [0, 1, 2, 3]


def test_the_late_holder_does_not_disturb_the_next(space, other):
    space.regulate(Order, backoff=0)
    space.write(Order(1))
    late = space.claim(Order, time_limit=0.05)
    late.write(Note("late"))
    second = other.claim(Order, timeout=5)
    with pytest.raises(HoldLost):
        late.done()
    second.write(Note("second"))
    second.done()
    assert (second.attempt, space.read_many(Note), space.count(Order, state="any")) == (2, [Note("second")], 0)


def test_a_lease_never_ends_a_hold(space):
    space.write(Order(1), ttl=0.5)
    claim = space.claim(Order)
    time.sleep(0.55)
    assert space.status(Order, 1).state == "held"
    claim.release()
    assert space.status(Order, 1) is None


def test_a_claim_may_write_its_own_id_again(space):
    space.regulate(Order, keep_done=60, capacity=1)
    space.write(Order(1))
    with (claim := space.claim(Order)):
        claim.write(Order(1, 2), if_exists="fail")
    assert [(each.state, each.entry) for each in space.statuses(Order, state="any")] == [("ready", Order(1, 2))]


def test_a_kept_result_still_holds_its_id(space):
    space.regulate(Order, keep_done=60)
    space.write(Order(1))
    space.claim(Order).done({"total": 3})
    assert (space.status(Order, 1).result, space.get(Order, 1)) == ({"total": 3}, None)
    assert not space.write(Order(1), if_exists="skip")
    assert space.write(Order(1))
    assert space.count(Order, state="any") == 1


def test_a_claim_writes_with_the_options_of_write(space):
    space.define("Note", id="id")
    space.write_many([Chore(1), Chore(2, 5)])
    claim = space.claim(Chore)
    with claim:
        claim.write(Chore(2, 6), if_exists="skip")
        claim.write(Chore(3), delay=60)
        claim.write({"id": 1}, type="Note")
        claim.write({"id": 2}, type="Note", ttl=0.01)
    assert space.read_many(Chore) == [Chore(2, 5)]
    assert space.status(Chore, 3).state == "delayed"
    eventually(lambda: space.read_many("Note") == [{"id": 1}])


@pytest.mark.parametrize(("note", "error"), [({"id": 1}, Conflict), ({"id": 2}, Full)])
def test_a_refused_write_leaves_its_claim_held(space, note, error):
    space.define("Note", id="id")
    space.regulate("Note", capacity=1)
    space.write({"id": 1}, type="Note")
    space.write(Chore(1))
    claim = space.claim(Chore)
    claim.write(note, type="Note", if_exists="fail")
    with pytest.raises(error):
        claim.done()
    assert space.status(Chore, 1).state == "held"


def test_a_job_that_writes_its_own_next_run_gives_its_future_the_result(space):
    future = space.submit(Chore(1))
    claim = space.claim(Chore)
    claim.write(Chore(1, 1), delay=60)
    claim.done("first run")
    assert future.result(10) == "first run"
    assert (space.status(Chore, 1).state, space.get(Chore, 1)) == ("delayed", Chore(1, 1))
