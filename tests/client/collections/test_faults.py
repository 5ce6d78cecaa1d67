"""Collections under contention, crashes, resends, cancellations and a full space."""

import asyncio
import subprocess
import sys
from itertools import count

import pytest

from space.engine.executor import Executor
from space.engine.runtime.core import SLICE_ENTRIES
from space.journal.memory import NoJournal
from space.wire.codec.values import pack
from space.wire.collections import CollectionKind, Pop, Push, decode_items
from space.wire.commands import Cancel
from space_client import Full, StorageError, aio, connect
from tests.support import eventually
from tests.support.raw import RawSocket

QUEUE, STACK, DEQUE, PRIORITY_QUEUE = CollectionKind

PUSHER = """
import sys
from space_client import Full, connect

with connect(sys.argv[1]) as space:
    space.queue("ready").push(1)
    space.queue("go").pop(timeout=60)
    capped = space.queue("capped", capacity=20)
    for number in range(40):
        try:
            print(capped.push(*[(sys.argv[2], number)] * 3).length, sys.argv[2], number)
        except Full:
            pass
"""


def test_eight_processes_never_pass_the_capacity(server):
    pushers = [
        subprocess.Popen([sys.executable, "-c", PUSHER, server.address, str(n)], stdout=subprocess.PIPE, text=True)
        for n in range(8)
    ]
    with connect(server.address) as space:
        for _ in pushers:
            assert space.queue("ready").pop(timeout=60)
        space.queue("go").push(*range(8))
        capped, popped = space.queue("capped"), []
        eventually(lambda: len(capped) >= 18)
        while any(pusher.poll() is None for pusher in pushers):
            assert len(capped) <= 20
            popped += capped.pop_many(2, timeout=0.05)
        popped += capped.pop_many(None)
    pushes = [line.split() for pusher in pushers for line in pusher.communicate()[0].splitlines()]
    assert [pusher.returncode for pusher in pushers] == [0] * 8
    assert 18 <= max(int(length) for length, _, _ in pushes) <= 20
    assert sorted(popped) == sorted([(who, int(number)) for _, who, number in pushes] * 3)


def test_resends_have_one_effect_across_a_crash(server):
    push = Push(1, "q", QUEUE, [pack(n) for n in range(4)], capacity=3, overflow=True)
    pop = Pop(2, "q", QUEUE)
    with RawSocket(server) as raw:
        raw.greet(client="resender")
        answers = raw.call(push), raw.call(pop)
        server.restart()
    with RawSocket(server) as raw, connect(server.address) as space:
        raw.greet(client="resender", resume=True, unconfirmed=[1, 2])
        assert (raw.call(push), raw.call(pop)) == answers
        assert ([item.value for item in decode_items(answers[1].rows)], space.queue("q")[:]) == ([1], [2, 3])
        raw.call(Cancel(3, 2))
        server.restart()
        assert space.queue("q")[:] == [1, 2, 3]


def test_a_long_collection_stays_destroyed_if_a_restart_interrupts_its_sweeping(tmp_path, monkeypatch):
    length = 3 * SLICE_ENTRIES
    with monkeypatch.context() as patch:
        patch.setattr(Executor, "work", lambda engine: engine.core.tasks.clear())
        with connect(tmp_path) as space:
            space.queue("q").push(*range(length))
            assert space.queue("q").destroy() == length
            space.priority_queue("q").push(dict.fromkeys(range(length), 1))
            assert space.priority_queue("q").destroy() == length
            space.stack("q").push("new")
            assert space.stats()["memory_bytes"] > 100 * length
    for _ in range(2):
        with connect(tmp_path) as space:
            assert space.stack("q")[:] == ["new"]
            eventually(lambda: space.stats()["memory_bytes"] < 5000)
    with connect(tmp_path) as space:
        space.stack("q").push(*range(length))
        assert space.stack("q").destroy() == length + 1
        eventually(lambda: space.stats()["memory_bytes"] < 5000)


@pytest.fixture
def space(shared_server):
    with connect(shared_server.address) as space:
        yield space


@pytest.fixture
def pop_unseen(shared_server, name):
    """Pops, and gives the function that cancels the pop."""
    numbers = count(1)
    with RawSocket(shared_server) as raw:
        raw.greet()

        def pop(kind, limit, back=False):
            command = Pop(next(numbers), name, kind, limit, back=back)
            assert len(raw.call(command).rows) == limit
            return lambda: raw.call(Cancel(next(numbers), command.number))

        yield pop


def test_cancelled_pops_go_back_to_places_that_no_push_can_take(space, name, pop_unseen):
    deque = space.deque(name)
    deque.push_back(3, 4)
    deque.push_front(2, 1)
    cancels = [pop_unseen(DEQUE, 1), pop_unseen(DEQUE, 3, back=True)]
    deque.push_front(0)
    deque.push_back(5)
    for cancel in cancels:
        cancel()
    assert (deque[:], deque.index_many(range(6))) == (list(range(6)), list(range(6)))


def test_a_later_score_wins_over_a_cancelled_pop(space, name, pop_unseen):
    ranking = space.priority_queue(name)
    ranking.push({"a": 1, "b": 2, "c": 2})
    cancel = pop_unseen(PRIORITY_QUEUE, 2)
    ranking.push({"a": 9})
    cancel()
    assert ranking[:] == [("b", 2), ("c", 2), ("a", 9)]


def test_a_cancelled_pop_brings_the_lifetime_back(space, name, pop_unseen):
    queue = space.queue(name)
    queue.push(1)
    queue.expire(100)
    cancel = pop_unseen(QUEUE, 1)
    assert queue.ttl() is None
    cancel()
    assert queue[:] == [1]
    assert 50 < queue.ttl() <= 100


def test_a_cancelled_pop_leaves_another_kind_alone(space, name, pop_unseen):
    space.queue(name).push(1)
    cancel = pop_unseen(QUEUE, 1)
    space.priority_queue(name).push({"a": 1})
    cancel()
    assert space.priority_queue(name)[:] == [("a", 1)]


def test_cancelling_tasks_loses_no_value(shared_server, name):
    async def race():
        async with aio.connect(shared_server.address) as space:
            queue, popped = space.queue(name), []
            await queue.push(*range(100))
            for turn in range(100):
                pop = asyncio.ensure_future(queue.pop())
                await asyncio.sleep(0)
                for _ in range(turn % 5):
                    await queue.length() if turn % 2 else await asyncio.sleep(0)
                if not pop.cancel():
                    popped.append(pop.result())
            assert len(popped) < 100
            while len(popped) < 100:
                popped += (more := await queue.pop_many(None, timeout=30))
                assert more
            return popped

    assert sorted(asyncio.run(race())) == list(range(100))


def test_at_the_memory_ceiling_pushes_are_refused_and_pops_go_on(start_server):
    with connect(start_server("--memory-ceiling", "1000000").address) as space:
        queue = space.queue("q")
        with pytest.raises(Full, match="memory ceiling"):
            for _ in range(11):
                queue.push(b"x" * 100_000)
        assert len(queue.pop_many(2)) == 2
        assert queue.push(b"x" * 100_000).added == 1


def test_on_a_full_disk_pushes_are_refused_and_pops_go_on(monkeypatch):
    with connect("memory:") as space:
        queue = space.queue("q")
        queue.push(1, 2)
        monkeypatch.setattr(NoJournal, "has_room", lambda _: False)
        with pytest.raises(StorageError, match="disk is full"):
            queue.push(3)
        assert queue.pop_many(9) == [1, 2]
