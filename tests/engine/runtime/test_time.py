"""The space's own time: steady when the wall clock steps, and moved on by the time spent stopped."""

import math
import threading
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from space_client import connect, entry


@entry(id="id", ordered=["priority"])
@dataclass
class Timed:
    id: int
    priority: int = 1


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_step_of_the_wall_clock_moves_no_lease_or_delay(clock, step):
    with connect("memory:", _clock=clock) as space:
        space.write(Timed(1), ttl=60)
        space.write(Timed(2), delay=30)
        clock.wall_step, clock.elapsed = step, 29
        assert space.read_many(Timed) == [Timed(1)]
        assert space.status(Timed, 2).due_at == datetime.fromtimestamp(clock.time() + 1, UTC)
        clock.elapsed = 31
        assert space.read_many(Timed) == [Timed(1), Timed(2)]
        clock.elapsed = 61
        assert space.read_many(Timed) == [Timed(2)]


@pytest.mark.parametrize(("stopped_for", "left"), [(45, [1, 2]), (90, [2]), (-3600, [1])])
def test_time_passes_while_stopped_and_never_runs_back(clock, tmp_path, stopped_for, left):
    with connect(tmp_path, _clock=clock) as space:
        space.write(Timed(1), ttl=60)
        space.write(Timed(2), delay=30)
    clock.wall_step = stopped_for
    with connect(tmp_path, _clock=clock) as space:
        assert [timed.id for timed in space.read_many(Timed)] == left


def test_more_timers_than_one_slice_are_never_seen_half_done(clock):
    with connect("memory:", _clock=clock) as space:
        space.write_many((Timed(id) for id in range(10_000)), ttl=5)
        space.write_many((Timed(id, 30_000 - id) for id in range(10_000, 20_000)), delay=5)
        clock.elapsed = 6
        assert space.take(Timed, "priority > 0") == Timed(19_999, 10_001)
        assert space.count(Timed, state="any") == 9_999


def in_seconds(clock, seconds):
    return datetime.fromtimestamp(clock.time() + seconds, UTC)


def delay_by_write(space, time):
    space.write(Timed(1), delay=time)


def delay_by_release(space, time):
    space.write(Timed(1))
    space.claim(Timed).release(time)


def delay_by_transaction(space, time):
    with space.transaction() as tx:
        tx.write(Timed(1), delay=time)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("delay", [delay_by_write, delay_by_release, delay_by_transaction])
def test_a_delay_given_as_a_time_follows_the_wall_clock(clock, tmp_path, delay, restart):
    with ExitStack() as stack:
        space = stack.enter_context(connect(tmp_path, _clock=clock))
        delay(space, time := in_seconds(clock, 3 * 3600))
        space.write(Timed(2), delay=3 * 3600)
        clock.wall_step = -3600
        if restart:
            space.close()
            space = stack.enter_context(connect(tmp_path, _clock=clock))
        assert space.status(Timed, 1).due_at == time
        clock.wall_step, clock.elapsed = 2 * 3600, 3595  # the machine has slept
        assert space.read_many(Timed) == []
        clock.elapsed = 3601
        assert space.read_many(Timed) == [Timed(1)]


def test_a_lease_starts_when_the_wall_clock_ends_the_delay(clock):
    with connect("memory:", _clock=clock) as space:
        space.write(Timed(2))
        claim = space.claim(Timed)
        space.write_many([Timed(1), Timed(2)], delay=in_seconds(clock, 7200), ttl=60)
        clock.wall_step = 7230
        claim.done()
        assert space.count(Timed) == 2
        clock.elapsed = 31
        assert space.count(Timed, state="any") == 0


def test_a_waiting_take_wakes_after_the_machine_has_slept(clock):
    with connect("memory:", _clock=clock) as space:
        space.write(Timed(1), delay=in_seconds(clock, 7200))
        waking = threading.Timer(0.1, setattr, (clock, "wall_step", 7201))
        waking.start()
        assert space.take(Timed, timeout=None) == Timed(1)
        waking.join()


def test_a_collection_that_expires_at_a_time_follows_the_wall_clock(clock, tmp_path):
    with connect(tmp_path, _clock=clock) as space:
        space.queue("q").push(1)
        space.queue("q").expire(in_seconds(clock, 7200))
    with connect(tmp_path, _clock=clock) as space:
        clock.wall_step = 7190
        assert space.queue("q").ttl() == pytest.approx(10, abs=0.01)
        clock.elapsed = 11
        assert space.queue("q").pop() is None


def test_an_endless_ttl_lifts_the_lease(clock):
    with connect("memory:", _clock=clock) as space:
        space.write_many([Timed(1), Timed(2), Timed(3)], ttl=60)
        assert space.change(Timed, {"id": 1}, ttl=math.inf) == 1
        with space.transaction() as tx:
            assert tx.change(Timed, {"id": 2}, set={"priority": 2}, ttl=math.inf) == 1
        clock.elapsed = 1e9
        assert space.read_many(Timed) == [Timed(1), Timed(2, 2)]


def test_the_oldest_ready_entry_is_counted_from_when_it_became_ready(clock):
    with connect("memory:", _clock=clock) as space:

        def oldest():
            return round(space.stats()["types"]["Timed"]["oldest_ready_seconds"])

        space.write(Timed(1), delay=86_400)
        clock.elapsed = 86_401
        assert oldest() == 1
        space.write(Timed(2))
        clock.elapsed += 10
        space.claim(Timed, {"id": 1}).release()
        assert oldest() == 11
        space.claim(Timed, {"id": 1}).fail("again", delay=5)
        clock.elapsed += 7
        assert oldest() == 17
        space.take(Timed, {"id": 2})
        assert oldest() == 2
        space.claim(Timed).fail("no", retry=False)
        clock.elapsed += 1000
        space.revive(Timed)
        assert oldest() == 0
