"""What must hold for the whole space holds at every instant, with several routers that race and die."""

import asyncio
import random
from collections import Counter
from itertools import chain, count

import pytest

from space.cluster.participant.outbox import OUTBOX_TOPIC
from space.cluster.placement import Placement
from space.cluster.router.routes import watching
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack, unpack
from space.wire.commands import (
    Backup,
    Batch,
    Claim,
    Collect,
    Count,
    Define,
    Drain,
    Ending,
    Finish,
    Read,
    Subscribe,
    Take,
    Write,
)
from space.wire.coordination import Admit
from space.wire.frames import Frame
from space.wire.results import spread
from tests.cluster.jobs import SEEDS, ids_in, regulated, rows, tables
from tests.support.raw import query
from tests.support.routers import Caller, Grid, Wire

CAPACITY = 6
FRAMES_PER_KILL = 150


@pytest.mark.parametrize("seed", SEEDS)
def test_a_capacity_is_never_passed(seed):
    rng, most = random.Random(seed), []

    async def write(caller):
        for _ in range(15):
            ids = rng.sample(range(14), rng.randint(1, 3))
            answer = await caller.call(Write(0, rows("Job", ids), rng.choice([0.0, 0.02])))
            assert answer == len(ids) or answer.code == "Full"

    async def work(caller):
        for _ in range(15):
            if held := await caller.call(Claim(0, query("Job"), 1, 0.02)):
                writes = rows("Job", rng.sample(range(14), rng.choice([0, 1, 1, 2])))
                ending = Ending("Job", held.meta[0].hold, held.seqs, writes=writes)
                if refusals := await caller.call(Finish(0, [ending])):
                    assert refusals.endings[0][1].code == "Full"
                    await caller.call(Finish(0, [Ending("Job", ending.hold, ending.seqs)]))

    async def scenario():
        grid = Grid(rng, check=lambda: most.append(sum(table.size for table in tables(grid))))
        admin = await regulated(grid, Schema("Job", id="id"), capacity=CAPACITY)
        roles = [role(Caller(grid, str(at))) for at, role in enumerate([write, write, write, work, work])]
        await grid.run(asyncio.gather(*roles), FRAMES_PER_KILL)
        for id in range(100, 100 + CAPACITY):
            await grid.run(admin.call(Write(0, rows("Job", [id]))))
        assert await grid.run(admin.call(Count(0, query("Job")))) == CAPACITY == max(most)

    asyncio.run(scenario())


@pytest.mark.parametrize("allotted", [False, True])
def test_entries_that_a_dead_router_left_on_their_way_take_up_room(allotted):
    def check():
        if len(grid.nodes) > 1 and any(space.core.system_rows[OUTBOX_TOPIC] for space in grid.spaces):
            grid.nodes.remove(doomed.node)
            doomed.node.die()
            writing.cancel()
        assert sum(table.size for table in tables(grid)) <= 30

    async def scenario():
        nonlocal writing
        await regulated(grid, Schema("Job", routing="id"), capacity=30)
        for id in range(allotted):
            await grid.run(doomed.call(Write(0, rows("Job", [id]))))
        writing = asyncio.create_task(doomed.call(Write(0, rows("Job", range(8)))))
        await grid.run(asyncio.wait([writing]))
        survivor = Caller(grid, "survivor")
        assert (await grid.run(survivor.call(Write(0, rows("Job", [1] * (23 - allotted)))))).code == "Full"
        assert await grid.run(survivor.call(Write(0, rows("Job", [1] * (22 - allotted))))) == 22 - allotted

    grid, writing = Grid(random.Random(0), check=check), None
    doomed = Caller(grid, "doomed")
    asyncio.run(scenario())


@pytest.mark.parametrize("seed", SEEDS)
def test_waiting_writes_all_get_through(seed):
    async def write(caller, first):
        for id in range(first, first + 20, 2):
            assert await caller.call(Write(0, rows("Job", [id, id + 1]), None)) == 2

    async def take(caller):
        return [id for _ in range(60) for id in ids_in(await caller.call(Take(0, query("Job"), 1, None)))]

    def check():
        assert sum(table.size for table in tables(grid)) <= CAPACITY

    async def scenario():
        await regulated(grid, Schema("Job", routing="id"), capacity=CAPACITY)
        writers = [write(Caller(grid, str(first)), first) for first in (0, 20, 40)]
        taken, *_ = await grid.run(asyncio.gather(take(Caller(grid, "taker")), *writers), FRAMES_PER_KILL)
        assert sorted(taken) == list(range(60))

    grid = Grid(random.Random(seed), check=check)
    asyncio.run(scenario())


@pytest.mark.parametrize("seed", SEEDS)
def test_evicting_keeps_the_newest_and_never_shows_more(seed):
    rng, written = random.Random(seed), {}

    async def write(caller, first):
        for id in range(first, first + 30, 3):
            ids = range(id, id + rng.randint(1, 3))
            assert await caller.call(Write(0, rows("Job", ids))) == len(ids)

    def check():
        shown = [table for table in tables(grid) if table not in table.storage.overdue]
        assert sum(table.size for table in shown) <= CAPACITY
        written.update({seq: None for table in tables(grid) for seqs in table.slices() for seq in seqs})

    async def scenario():
        admin = await regulated(grid, Schema("Job", routing="id"), capacity=CAPACITY, when_full="evict")
        await grid.run(asyncio.gather(*(write(Caller(grid, str(at)), at) for at in (0, 30, 60))), FRAMES_PER_KILL)
        kept = await grid.run(admin.call(Read(0, query("Job"), None)))
        assert kept.seqs == sorted(written)[-CAPACITY:]

    grid = Grid(rng, check=check)
    asyncio.run(scenario())


@pytest.mark.parametrize("seed", SEEDS)
def test_members_never_hold_more_than_their_depth(seed):
    rng, finished, depth = random.Random(seed), [], 3

    async def member(caller):
        subscribed = await caller.call(Subscribe(0, query("Job"), caller.name, depth))
        cursor = [0] * subscribed.partitions
        while len(finished) < 60:
            if entries := await caller.call(Collect(0, subscribed.id, list(cursor), [], 0.02)):
                for row, seq, meta in zip(entries.rows, entries.seqs, spread(entries.meta, len(entries.seqs))):
                    cursor[meta.hold % len(cursor)] = meta.hold
                    finished.append(unpack(row))
                    assert await caller.call(Finish(0, [Ending("Job", meta.hold, [seq])])) is None

    async def write(caller):
        for step in range(6):
            await caller.call(Write(0, [Batch("Job", [pack({"key": key, "step": step}) for key in range(10)])]))

    def check():
        held = Counter(number for space in grid.spaces for number, seqs in space.storage.dealt.items() for _ in seqs)
        assert max(held.values(), default=0) <= depth

    async def scenario():
        admin = await regulated(grid, Schema("Job", group="key"))
        await grid.run(asyncio.gather(write(admin), *(member(Caller(grid, name)) for name in "abc")), FRAMES_PER_KILL)
        for key in range(10):
            assert [job["step"] for job in finished if job["key"] == key] == list(range(6))

    grid = Grid(rng, routers=3, check=check)
    asyncio.run(scenario())


@pytest.mark.parametrize("riding", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_drain_outlasts_work_that_moves_between_partitions(monkeypatch, seed, riding):
    """Each job writes the next, by itself or with its end. So there is always one, until the last is done."""
    monkeypatch.setattr(watching, "DRAIN_POLL_SECONDS", 0)
    last, begun = 60, []

    async def work(caller):
        for id in range(last + 1):
            held = await caller.call(Claim(0, query("Job"), 1, None))
            begun.append(id)
            writes = rows("Job", [id + 1]) if id < last else None
            if writes and not riding:
                await caller.call(Write(0, writes))
            ending = Ending("Job", held.meta[0].hold, held.seqs, writes=writes if riding else None)
            assert await caller.call(Finish(0, [ending])) is None

    async def drain(caller):
        assert await caller.call(Drain(0, query("Job"), None)) == 1
        assert begun[-1] == last

    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"))
        await grid.run(admin.call(Write(0, rows("Job", [0]))))
        await grid.run(asyncio.gather(work(admin), *(drain(Caller(grid, name)) for name in "ab")))
        await grid.run(asyncio.sleep(0.05))
        assert not any(table.watchers for table in tables(grid))

    grid = Grid(random.Random(seed))
    asyncio.run(scenario())


def test_forwarded_writes_that_waited_for_a_backup_leave_no_outcomes_behind():
    async def scenario():
        grid = Grid(random.Random(0), routers=1)
        admin, writer = await regulated(grid, Schema("Job", routing="id")), Caller(grid, "writer")
        for _ in range(5):
            await grid.run(admin.call(Backup(0, 0)))
            writing = asyncio.create_task(writer.call(Write(0, rows("Job", range(20)))))
            await grid.run(asyncio.sleep(0.02))
            for piece in count(1):
                if await grid.run(admin.call(Backup(0, piece))) is None:
                    break
            assert await grid.run(writing) == 20
        sessions = [session for partition in grid.partitions for session in partition.engine.sessions.values()]
        assert max(len(session.outcomes) for session in sessions if not session.client) <= 1

    asyncio.run(scenario())


@pytest.mark.parametrize("partitions", [2, 8])
def test_a_write_that_spans_partitions_is_one_call_for_each_and_one_row_for_the_router(monkeypatch, partitions):
    frames, placed, send, of_rows = [], [], Wire.send, Placement.of_rows

    def counting(placement, target, some):
        if placement.catalog not in [space.catalog for space in grid.spaces]:
            placed.extend(some)
        return of_rows(placement, target, some)

    async def scenario():
        caller = await regulated(grid, Schema("Job", id="id"))
        monkeypatch.setattr(Wire, "send", lambda wire, frame: frames.append(frame) or send(wire, frame))
        monkeypatch.setattr(Placement, "of_rows", counting)
        assert await grid.run(caller.call(Write(0, rows("Job", range(200))))) == 200

    grid = Grid(random.Random(0), partitions, routers=1)
    asyncio.run(scenario())
    kinds = Counter(type(call).__name__ for frame in frames for call in frame.calls if call.mutates)
    assert (kinds, len(placed)) == ({"WriteAndForward": 1, "StoreForwarded": partitions - 1}, 1)


def test_a_write_that_just_fits_keeps_its_admission_when_another_write_comes_between(monkeypatch):
    def send_with_a_write_between(wire, frame):
        calls = [[call, other] if isinstance(call, Admit) else [call] for call in frame.calls]
        send(wire, Frame(list(chain.from_iterable(calls)), frame.confirmed))

    async def scenario():
        admin = await regulated(grid, Schema("Job", id="id"), capacity=3)
        await grid.run(admin.call(Define(0, [Schema("Other")])))
        await grid.run(admin.call(Write(0, rows("Job", [0, 1]))))
        monkeypatch.setattr(Wire, "send", send_with_a_write_between)
        writing = admin.call(Write(0, rows("Job", [0, 1, 2]), None))  # two of them replace, and take no room
        assert await grid.run(asyncio.wait_for(writing, 10)) == 3

    grid, send, other = Grid(random.Random(0)), Wire.send, Write(1000, rows("Other", [0]))
    asyncio.run(scenario())


def test_a_dispatcher_ends_with_the_last_of_its_clients():
    async def scenario():
        member, router = await regulated(grid, Schema("Job", id="id")), grid.nodes[0].router
        await grid.run(member.call(Subscribe(0, query("Job"), "member", 1)))
        await grid.run(asyncio.sleep(0.05))
        router.detach(member.link)
        await grid.run(asyncio.sleep(0.2))
        assert not (router._state.dispatchers or router._state.subscriptions)

    grid = Grid(random.Random(0), routers=1)
    asyncio.run(scenario())
