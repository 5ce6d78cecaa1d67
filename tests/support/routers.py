"""Several real routers over real partitions in one process, with frames that are late and routers that die."""

import asyncio
from collections import deque
from itertools import count

from msgspec import structs

from space.cluster.participant.participant import Participant
from space.cluster.placement import Place
from space.cluster.router.router import Router
from space.journal.memory import NoJournal
from space.partition.partition import Partition
from space.wire.frames import Frame, Hello, decode_frame, encode


class Wire:
    """A router's channel, and the partition's link. What was sent arrives in order, even after its router's death."""

    congested = False

    def __init__(self, node, partition, listener):
        self.node, self.partition, self.listener = node, partition, listener
        self.frames = deque()

    def send(self, frame):
        if self.node.alive:
            self.frames.append(decode_frame(encode(frame)))
            self.node.grid.busy[self] = None

    def close(self):
        self.frames.append(None)
        self.node.grid.busy[self] = None

    def set_reading(self, reading):
        pass

    def deliver(self, replies):
        asyncio.get_running_loop().call_soon(lambda: self.node.alive and self.listener.received(replies))


class Node:
    """A router from its start to its death, and the `Peers` through which it reaches the partitions."""

    def __init__(self, grid):
        self.grid, self.count, self.alive = grid, len(grid.partitions), True
        self.router, self.callers = Router(self), set()

    async def open(self, partition, hello, read_only, listener):
        wire = Wire(self, self.grid.partitions[partition], listener)
        wire.partition.attach(wire, hello, read_only)
        self.grid.step(wire.partition)
        return wire

    def die(self):
        self.alive = False
        self.router.close()
        for caller in self.callers:
            caller.close()


class Conversation:
    """A router's link to a `Caller`."""

    congested = False

    def __init__(self):
        self.replies = asyncio.Queue()

    def deliver(self, replies):
        for reply in replies:
            self.replies.put_nowait(reply)

    def close(self):
        self.replies.put_nowait(None)


class Caller:
    """A client that makes one call at a time, and resends it to another router if need be."""

    def __init__(self, grid, name):
        self.grid, self.name, self.link = grid, name, None
        self.numbers, self.attempts = count(1), count(1)

    async def call(self, command):
        command.number, unconfirmed = next(self.numbers), []
        while True:
            if self.link is None:
                self.node, self.link = self.grid.rng.choice(self.grid.nodes), Conversation()
                self.node.callers.add(self.link)
                hello = Hello(client=self.name, unconfirmed=unconfirmed, attempt=next(self.attempts))
                self.node.router.attach(self.link, hello, False)
            if self.node.alive:
                self.node.router.submit(self.link, Frame([structs.replace(command)], []))
                self.node.router.step()
            while (reply := await self.link.replies.get()) is not None:
                if reply[0] == command.number:
                    return reply[1]
                if self.node.alive:
                    self.node.router.step()
            self.link, unconfirmed = None, [command.number]


class Grid:
    """The partitions, the routers, and the frames in flight between them. `check` runs after each partition step."""

    def __init__(self, rng, partitions=3, routers=2, check=lambda: None):
        self.rng, self.check, self.busy = rng, check, {}
        self.partitions = [
            Partition(NoJournal(), extension=Participant(Place(at, partitions))) for at in range(partitions)
        ]
        self.spaces = [partition.engine.space for partition in self.partitions]
        self.nodes = [Node(self) for _ in range(routers)]

    def step(self, partition):
        partition.step()
        self.check()

    def kill_a_router(self):
        self.nodes.pop(self.rng.randrange(len(self.nodes))).die()
        self.nodes.append(Node(self))

    async def run(self, scenario, frames_per_kill=None):
        task = asyncio.create_task(asyncio.wait_for(scenario, 60))
        while not task.done():
            for node in self.nodes:
                node.router.step()
            if self.busy:
                self._pass_a_frame()
                if frames_per_kill and self.rng.randrange(frames_per_kill) == 0:
                    self.kill_a_router()
                await asyncio.sleep(0)
            else:
                for partition in self.partitions:
                    self.step(partition)
                for pause in (0, 0, 0, 0, 0, 0, 0, 0, 0.001):
                    await asyncio.sleep(0 if self.busy else pause)
        return task.result()

    def _pass_a_frame(self):
        # Mostly the latest, so that some frames are very late.
        wire = next(reversed(self.busy)) if self.rng.random() < 0.6 else self.rng.choice(list(self.busy))
        if (frame := wire.frames.popleft()) is None:
            wire.partition.detach(wire)
        else:
            wire.partition.submit(wire, frame)
        if not wire.frames:
            del self.busy[wire]
        self.step(wire.partition)
