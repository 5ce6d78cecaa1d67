"""Each call that spans partitions has one effect, at whichever frame its router dies.

The partitions are real ones, reached in this process so that the test can count the frames.
"""

import asyncio
from itertools import count

import pytest
from msgspec import structs

from space.cluster.placement import Place
from space.cluster.router.router import Router
from space.journal.memory import NoJournal
from space.partition.partition import Partition
from space.wire import limits
from space.wire.codec.schema import Schema
from space.wire.codec.values import pack, unpack
from space.wire.commands import Batch, Begin, Claim, Clear, Commit, Define, Ending, Finish, Read, Take, Write
from space.wire.frames import Frame, Hello, decode_frame, encode
from space.wire.results import Failure
from tests.support.raw import query

PARTITIONS = 4


class Wire:
    """A router's channel, and the partition's link."""

    congested = False

    def __init__(self, peers, partition, listener):
        self.peers, self.partition, self.listener = peers, partition, listener

    def send(self, frame):
        if self.peers.frames_left == 0:
            self.peers.dead.set()
        elif not self.peers.dead.is_set():
            self.peers.frames_left -= 1
            self.partition.submit(self, decode_frame(encode(frame)))
            while self.partition.step() == 0:  # long work goes in slices
                pass

    def deliver(self, replies):
        asyncio.get_running_loop().call_soon(lambda: self.peers.dead.is_set() or self.listener.received(replies))

    def close(self):
        self.partition.detach(self)


class Peers:
    count = PARTITIONS

    def __init__(self, partitions):
        self.partitions = partitions
        self.frames_left = -1
        self.dead = asyncio.Event()

    async def open(self, partition, hello, read_only, listener):
        wire = Wire(self, self.partitions[partition], listener)
        wire.partition.attach(wire, hello, read_only)
        wire.partition.step()
        return wire


class Caller:
    congested = False

    def __init__(self):
        self.partitions = [Partition(NoJournal(), place=Place(at, PARTITIONS)) for at in range(PARTITIONS)]
        self.numbers = count(1)
        self.router = None

    def connect(self, client="caller", unconfirmed=()):
        """To a new router, which knows nothing."""
        if self.router is not None:
            self.peers.dead.set()
            self.router.close()
        self.peers, self.replies = Peers(self.partitions), asyncio.Queue()
        self.router = Router(self.peers)
        self.router.attach(self, Hello(client=client, unconfirmed=list(unconfirmed)), False)
        self.router.step()

    def deliver(self, replies):
        for reply in replies:
            self.replies.put_nowait(reply)

    async def call(self, command):
        if not command.number:
            command.number = next(self.numbers)
        self.router.submit(self, Frame([structs.replace(command)], []))
        while True:
            self.router.step()
            number, answer = await self.replies.get()
            assert not isinstance(answer, Failure), answer
            if number == command.number:
                return answer

    async def ids(self, name):
        return ids_in(await self.call(Read(0, query(name), None)))


def rows(name, ids, **options):
    return [Batch(name, [pack({"id": id}) for id in ids], **options)]


def ids_in(entries):
    return [unpack(row)["id"] for row in entries.rows] if entries else []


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
