"""Calls that share a frame are run together, and are answered as if each had run alone."""

from space.wire.commands import Claim, Ending, Finish, Take, Write
from tests.simulation.model import Row
from tests.simulation.ops import batch, rows_of
from tests.simulation.scripted import ITEMS, JOBS, write


def test_calls_that_share_a_frame_act_as_they_would_alone(world):
    world.ask(write(1, code=7))
    clashing, overwriting = world.run(write(2, code=7), write(2))
    assert (clashing.answer.code, overwriting.answer) == ("Conflict", 1)
    world.ask(Write(0, [batch("Job", [Row(id, id // 3, 0, None, 0) for id in (1, 2, 3)], None, None, "replace")]))
    assert [rows_of(call.answer)[0].id for call in world.run(Take(0, JOBS), Take(0, JOBS))] == [1, 2]


def test_finishes_that_share_a_frame_each_get_their_own_answer(world):
    world.ask(write(1, 2, 3))
    held = [world.ask(Claim(0, ITEMS)) for _ in range(3)]
    one, two, three = (Ending("Item", entries.meta[0].hold, entries.seqs) for entries in held)
    calls = world.run(*(Finish(0, [ending]) for ending in (one, one, two)))
    assert [call.answer and [(at, failure.code) for at, failure, _ in call.answer.endings] for call in calls] == [
        None,
        [(0, "HoldLost")],
        None,
    ]
    assert world.ids("held") == [3]
    assert world.ask(Finish(0, [three])) is None
    assert world.ids("any") == []
