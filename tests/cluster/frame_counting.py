"""Real partitions behind one router, all in this process, so that a test can kill the router at a chosen frame."""

import asyncio
from itertools import count

from msgspec import structs

from space.cluster.participant.participant import Participant
from space.cluster.placement import Place
from space.cluster.router.router import Router
from space.journal.memory import NoJournal
from space.partition.partition import Partition
from space.wire.commands import Read
from space.wire.frames import Frame, Hello, decode_frame, encode
from space.wire.results import Failure
from tests.cluster.jobs import ids_in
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
        self.partitions = [
            Partition(NoJournal(), extension=Participant(Place(at, PARTITIONS))) for at in range(PARTITIONS)
        ]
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
