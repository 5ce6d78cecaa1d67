"""Each call that spans partitions has one effect, at whichever frame its router dies.

The partitions are real ones, reached in this process so that the test can count the frames.
"""

import asyncio
from itertools import count

import pytest

from space.wire import limits
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack
from space.wire.commands import Batch, Begin, Claim, Clear, Commit, Define, Ending, Finish, Take, Write
from tests.cluster.frame_counting import PARTITIONS, Caller
from tests.cluster.jobs import ids_in, rows
from tests.support.raw import query

JOBS, RECEIPTS = list(range(12)), list(range(100, 108))


async def writing(caller):
    return Write(0, rows("Receipt", RECEIPTS)), len(RECEIPTS), JOBS, RECEIPTS


async def skipping(caller):
    return Write(0, rows("Job", range(6, 20), if_exists="skip")), 8, list(range(20)), []


async def taking(caller):
    return Take(0, query("Job"), 7), JOBS[:7], JOBS[7:], []


async def claiming(caller):
    return Claim(0, query("Job", "ORDER BY id DESC"), 5), JOBS[:6:-1], JOBS[:7], []


async def clearing(caller):
    return Clear(0, query("Job", "id > 2")), 9, JOBS[:3], []


async def finishing(caller):
    held = await caller.call(Claim(0, query("Job")))
    ending = Ending("Job", held.meta[0].hold, held.seqs, writes=rows("Receipt", RECEIPTS))
    return Finish(0, [ending]), None, JOBS[1:], RECEIPTS


async def committing(caller):
    transaction = await caller.call(Begin(0))
    await caller.call(Take(0, query("Job"), transaction=transaction))
    await caller.call(Write(0, rows("Receipt", RECEIPTS), transaction=transaction))
    return Commit(0, transaction), None, JOBS[1:], RECEIPTS


async def cut(prepare, frames, returns):
    """Says whether the call was answered before the cut."""
    caller = Caller()
    caller.connect()
    # A receipt has no id, so one that is delivered twice is stored twice.
    await caller.call(Define(0, [Schema("Job", id="id"), Schema("Receipt", routing="id")]))
    await caller.call(Write(0, rows("Job", JOBS)))
    command, expected, jobs, receipts = await prepare(caller)
    caller.peers.frames_left = frames
    waits = [asyncio.create_task(caller.call(command)), asyncio.create_task(caller.peers.dead.wait())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    answered = waits[0].done()
    for wait in waits:
        wait.cancel()
    if returns:
        caller.connect(unconfirmed=[command.number])
        answer = await caller.call(command)
        assert (ids_in(answer) if isinstance(expected, list) else answer) == expected
        assert (await caller.ids("Job"), await caller.ids("Receipt")) == (jobs, receipts)
        assert not any(partition.engine.space.transactions.open for partition in caller.partitions)
    else:
        journaled = any(one.engine.space.catalog.tables["Receipt"].size for one in caller.partitions)
        caller.connect("another")
        while journaled and await caller.ids("Receipt") != receipts:
            await asyncio.sleep(0.001)
        assert await caller.ids("Receipt") == (receipts if journaled else [])
    caller.router.close()
    return answered


def test_no_write_is_forwarded_to_a_partition_that_does_not_know_its_type():
    async def scenario():
        caller = Caller()
        caller.connect()
        await caller.call(Define(0, [Schema("Job", id="id")]))
        await caller.call(Write(0, rows("Job", JOBS)))
        for partition in caller.partitions[:-1]:  # another client's definition is still on its way
            partition.engine.space.catalog.define([Schema("Receipt", routing="id")])
        claims = [await caller.call(Claim(0, query("Job"))) for _ in JOBS]
        endings = [Ending("Job", one.meta[0].hold, one.seqs, writes=rows("Receipt", RECEIPTS)) for one in claims]
        refusals = await caller.call(Finish(0, endings))
        assert [failure.code for _, failure, _ in refusals.endings] == ["SchemaError"] * len(JOBS)
        await caller.call(Define(0, [Schema("Receipt", routing="id")]))
        assert await caller.call(Finish(0, endings)) is None
        assert sorted(await caller.ids("Receipt")) == sorted(RECEIPTS * len(JOBS))

    asyncio.run(scenario())


@pytest.mark.parametrize("order", [None, "ORDER BY id"])
def test_a_take_gets_no_more_than_one_reply_holds(monkeypatch, order):
    async def scenario():
        caller = Caller()
        caller.connect()
        await caller.call(Define(0, [Schema("Job", id="id")]))
        await caller.call(Write(0, [Batch("Job", [pack({"id": id, "load": bytes(2**20)}) for id in JOBS])]))
        monkeypatch.setattr(limits, "DEQUEUE_BYTES", 9 * 2**20)
        monkeypatch.setattr(limits, "ENTRY_BYTES", 2 * 2**20)
        monkeypatch.setattr(limits, "COMMIT_BYTES", 12 * 2**20)
        assert ids_in(await caller.call(Take(0, query("Job", order), None))) == JOBS[:7]

    asyncio.run(scenario())


def cut_everywhere(prepare, returns):
    frames = next(n for n in count() if asyncio.run(asyncio.wait_for(cut(prepare, n, returns), 20)))
    assert frames >= PARTITIONS


@pytest.mark.parametrize("prepare", [writing, skipping, taking, claiming, clearing, finishing, committing])
def test_a_resent_call_has_one_effect(prepare):
    cut_everywhere(prepare, returns=True)


@pytest.mark.parametrize("prepare", [writing, finishing, committing])
def test_writes_arrive_whole_even_if_the_client_never_returns(prepare):
    cut_everywhere(prepare, returns=False)
