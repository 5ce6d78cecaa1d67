"""The space's own time: steady when the wall clock steps, and moved on by the time spent stopped."""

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
