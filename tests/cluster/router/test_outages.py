"""While one partition's process is down or frozen, calls that need only the others go on, and the rest wait."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import psutil
import pytest

from space.cluster.placement import stable_hash
from space_client import HoldLost, Unavailable, connect, entry
from tests.cluster.processes import down
from tests.support import eventually

PARTITIONS = 3


@entry(id="id")
@dataclass
class Task:
    id: int


@entry(routing="number")
@dataclass
class Slip:
    number: int


def ids_in(partition):
    return [id for id in range(100) if stable_hash(id) % PARTITIONS == partition]


def process_of(space, partition):
    return psutil.Process(int(space.stats()["partitions"][partition]["owner"].split()[-1]))


@pytest.fixture
def server(start_server):
    return start_server("--partitions", PARTITIONS)


@pytest.fixture
def space(server):
    with connect(server.address, retry_for=60) as space:
        space.count(Task), space.count(Slip)
        yield space


@pytest.mark.parametrize("lost", [0, PARTITIONS - 1])
def test_healthy_partitions_are_served_and_the_other_calls_wait(server, space, lost):
    there, here = ids_in(lost), ids_in(1)
    space.write_many([Task(there[0]), Task(there[1]), Task(here[0])])
    far, near = (space.claim(Task, "id = ?", id) for id in (there[0], here[0]))
    with ThreadPoolExecutor(4) as threads, connect(server.address, retry_for=60) as newcomer:
        with down(server, space.stats()["partitions"], lost):
            waiting = [threads.submit(space.write, Slip(there[0])), threads.submit(space.take, Task)]
            near.done()
            space.write(Slip(here[0]))
            assert space.take(Slip, "number = ?", here[0]) == Slip(here[0])
            with connect(server.address) as visitor:
                visitor.write(Task(here[1]))
                assert visitor.get(Task, here[0]) is None
            waiting.append(threads.submit(newcomer.write, Slip(there[1])))
            assert newcomer.count(Slip, "number = ?", here[0]) == 0
            assert not far.lost and not any(call.done() for call in waiting)
        assert [call.result(60) for call in waiting][1] == Task(there[1])
    far.done()
    assert sorted(slip.number for slip in space.scan(Slip)) == there[:2]
    assert space.count(Task, state="any") == 1
    assert "Traceback" not in server.log


def test_a_call_gives_up_after_retry_for_and_takes_nothing(server, space):
    there, here = ids_in(0), ids_in(1)
    space.write_many([Task(there[0]), Task(there[1]), Task(here[0])])
    with connect(server.address, retry_for=0.5) as hasty, ThreadPoolExecutor(5) as threads:
        claim = hasty.claim(Task, "id = ?", there[1])
        with down(server, space.stats()["partitions"], 0):
            patient = threads.submit(hasty.take, Task, "id = ?", here[1], timeout=60)
            calls = [
                threads.submit(hasty.take, Task),
                threads.submit(hasty.take, Task, "id = ?", there[0]),
                threads.submit(hasty.count, Task),
                threads.submit(claim.done),
            ]
            for call in calls:
                with pytest.raises(Unavailable, match=r"within 0\.5 s"):
                    call.result(30)
            hasty.write(Task(here[1]))
            assert patient.result(30) == Task(here[1])
        eventually(lambda: space.read_many(Task, state="any") == [Task(there[0]), Task(here[0])])


def test_a_hold_that_ended_during_the_outage_is_known_to_be_lost(server, space):
    space.write(Task(ids_in(0)[0]))
    claim = space.claim(Task, time_limit=1.0)
    with down(server, space.stats()["partitions"], 0):
        assert space.get(Task, ids_in(1)[0]) is None
        time.sleep(1.0)
    eventually(lambda: claim.lost)
    with pytest.raises(HoldLost):
        claim.done()


def test_a_client_that_a_partition_never_knew_can_resend_to_it(server, space):
    there, other = ids_in(0), process_of(space, 1)
    with ThreadPoolExecutor(1) as threads:
        with down(server, space.stats()["partitions"], 0):
            newcomer = connect(server.address, retry_for=60)
            writing = threads.submit(newcomer.write_many, [Slip(there[0]), Slip(there[1])])
            assert newcomer.get(Task, ids_in(1)[0]) is None
            other.kill()  # so that it resumes
            assert newcomer.get(Task, ids_in(1)[0]) is None
        with newcomer:
            writing.result(60)
    assert space.read_many(Slip) == [Slip(there[0]), Slip(there[1])]


def test_a_frozen_partition_keeps_no_new_client_out(server, space):
    frozen, id = process_of(space, 0), ids_in(1)[0]
    frozen.suspend()
    try:
        with connect(server.address) as newcomer:
            newcomer.write(Task(id))
            assert newcomer.take(Task, "id = ?", id) == Task(id)
    finally:
        frozen.resume()
