import signal
import subprocess
import sys
import time
from dataclasses import dataclass

import pytest

import space_client
from space_client import Conflict, Full, HoldLost, Reject, entry
from tests.support.entries import Note, Order, background, ids
from tests.support.waiting import eventually


@entry(id="id", group="key", ordered=["priority"])
@dataclass
class Step:
    id: int
    key: str
    priority: int = 5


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


@pytest.mark.parametrize("ending", ["done", "release", "reject"])
def test_a_successor_takes_the_place_however_the_hold_ends(space, ending):
    space.write_many([Order(1), Order(2)])
    claim = space.claim(Order)
    space.write(Order(1, note="first"))
    assert space.change(Order, "id = 1", set={"note": "second"}) == 1
    assert (space.get(Order, 1).note, ids(space.read_many(Order))) == ("second", [2])
    claim.fail("no", retry=False) if ending == "reject" else getattr(claim, ending)()
    heir = space.claim(Order)
    assert (heir.entry, heir.attempt) == (Order(1, note="second"), 1)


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


def test_a_full_type_waits_refuses_or_evicts(space, other):
    space.regulate(Order, capacity=2)
    space.write_many([Order(1), Order(2)])
    with pytest.raises(Full, match="capacity is 2"):
        space.write(Order(3), timeout=0.02)
    assert space.write(Order(2, 1))
    writing = background(other.write, Order(3), timeout=10)
    assert space.take(Order).id == 1
    assert writing.result(10)
    space.regulate(Order, when_full="evict")
    space.write(Order(4))
    assert ids(space.read_many(Order)) == [3, 4]


def test_a_write_that_takes_no_room_evicts_nothing(space):
    space.write_many([Order(1), Order(2), Order(3)])
    space.regulate(Order, capacity=2, when_full="evict")
    space.write(Order(1, 5))
    assert ids(space.read_many(Order)) == [1, 2, 3]
    space.write(Order(4))
    assert ids(space.read_many(Order)) == [3, 4]


def test_the_query_chooses_among_the_heads_of_groups(space):
    space.write_many([Step(1, "a", 5), Step(2, "a", 1), Step(3, "b", 3), Step(4, "c", 9), Step(5, "c", 1)])
    urgent = space.snapshot(Step, "priority < 9")
    first, second = space.claim(urgent), space.claim(urgent)
    assert (first.entry.id, second.entry.id, space.claim(urgent)) == (3, 1, None)
    waiting = background(space.take, urgent, timeout=10)
    second.done()
    assert waiting.result(10).id == 2
    assert ids(space.read_many(Step)) == [4, 5]


def test_a_group_waits_for_a_back_off_but_not_for_the_dead(space):
    space.write_many(Step(id, "a") for id in range(3))
    space.claim(Step).fail("soon", delay=0.2)
    again = space.claim(Step, timeout=5)
    assert (again.entry.id, again.attempt) == (0, 2)
    again.fail("never", retry=False)
    space.write(Step(9, "a"), delay=0.01)
    eventually(lambda: space.count(Step) == 3)
    space.write(Step(3, "a"))
    space.revive(Step)
    assert [space.take(Step).id for _ in range(5)] == [1, 2, 9, 3, 0]


def test_a_batch_of_one_group_finishes_in_order_and_a_failure_frees_the_rest(space):
    space.regulate(Step, backoff=0)
    space.write_many(Step(id, "a") for id in range(4))
    claims = space.claim_many(Step, limit=3)
    with pytest.raises(Conflict, match="earlier"):
        claims[1].done()
    claims[0].done()
    claims[1].fail("no")
    eventually(lambda: claims[2].lost)
    assert [(claim.entry.id, claim.attempt) for claim in space.claim_many(Step)] == [(1, 2), (2, 1), (3, 1)]


HOLDER = """
import ctypes, sys
from space_client import connect
claim = connect(sys.argv[1]).claim("Order", timeout=10)
print(claim.attempt, claim.redelivered, flush=True)
ctypes.PyDLL(None).sleep(int(sys.argv[2]))  # holds the GIL
claim.done()
"""


def hold(address, seconds):
    holder = subprocess.Popen([sys.executable, "-c", HOLDER, address, str(seconds)], stdout=subprocess.PIPE, text=True)
    with holder.stdout:
        return holder, holder.stdout.readline().strip()


def test_the_first_death_is_free_and_later_ones_cost_an_attempt(server):
    with space_client.connect(server.address) as space:
        space.regulate(Order, backoff=0)
        space.write(Order(1))
        for address, expected in [(server.address, "1 False"), (server.grpc_address, "1 True")]:
            holder, said = hold(address, 60)
            assert said == expected
            holder.send_signal(signal.SIGKILL)
            holder.wait()
            assert space.read(Order, timeout=10) == Order(1)
        assert space.claim(Order).attempt == 2


@pytest.mark.parametrize("seconds", [10, pytest.param(60, marks=pytest.mark.soak)])
def test_a_handler_that_holds_the_gil_runs_once(server, seconds):
    with space_client.connect(server.address) as space:
        space.write_many([Order(1), Order(2)])
        holders = [hold(address, seconds)[0] for address in (server.address, server.grpc_address)]
        assert space.claim(Order, timeout=seconds) is None
        assert [holder.wait() for holder in holders] == [0, 0]
        assert space.count(Order, state="any") == 0


def test_holds_and_transactions_outlast_a_restart(server):
    with space_client.connect(server.address) as space:
        space.write_many([Order(1), Order(2)])
        claim = space.claim(Order)
        with space.transaction() as tx:
            tx.write(Order(tx.take(Order).id, 9))
            server.restart()
            assert (space.take(Order), tx.read_many(Order)) == (None, [Order(2, 9)])
        claim.done()
        server.restart()
        assert space.read_many(Order, state="any") == [Order(2, 9)]
