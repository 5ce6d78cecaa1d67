"""What a router does on its own account: it keeps a copy of the catalog, and carries parcels between partitions."""

import asyncio
import logging
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import msgpack

from space.cluster.client import Client, Pending, SharedClock, answer_of, answers_of
from space.cluster.peers import Peers
from space.engine.effects import Image
from space.engine.handlers.peers import digest_of
from space.engine.parcels import decode_parcel
from space.engine.placement import Placement
from space.engine.selection import Selection
from space.engine.session import Session
from space.engine.state import Space
from space.wire.commands import Command
from space.wire.errors import SpaceError
from space.wire.frames import Hello
from space.wire.peers import Deliver, Outbox, Parcel, Shipped, Types, Unshipped
from space.wire.schema import Schema

log = logging.getLogger("space.cluster")

RETRY_SECONDS = 0.1
SWEEP_SECONDS = 1.0
"""How often to look for parcels whose router or client died before they were carried."""
RECEIPT_SECONDS = 0.1
"""An origin is told this often of the parcels that have arrived, since being told costs it a commit."""

_decode_notes = msgpack.Decoder(dict[str, dict[str, bytes]]).decode
_decode_outbox = msgpack.Decoder(tuple[list[bytes], bool]).decode


class Office:
    """The router's own conversations. One that drops is opened again for the next question."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.clock = SharedClock()
        self.spreading: set[asyncio.Task[Any]] = set()
        """The writes to several partitions that are under way."""
        self._clients: dict[int, Client] = {}

    def ask(self, partition: int, command: Command) -> Pending:
        if (client := self._clients.get(partition)) is None or client.closed:
            client = self._clients[partition] = Client(self.peers, self.clock, Hello())
        return client.ask(partition, command)

    def withdraw(self, partition: int, number: int) -> None:
        self._clients[partition].withdraw(partition, number)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()


class Mirror:
    """The catalog, in a space without entries. It follows the last partition, which is the last to learn of a type."""

    def __init__(self, office: Office) -> None:
        self._office = office
        self._source = office.peers.count - 1
        self._notes = msgpack.encode({})
        self._sessions: WeakKeyDictionary[Client, Session] = WeakKeyDictionary()
        self.own_shapes: WeakKeyDictionary[Client, dict[int, Schema]] = WeakKeyDictionary()
        """The classes of read-only clients."""
        self.space, self.placement = self.copy()
        self.current = False
        """False while a change could go unnoticed."""

    def copy(self) -> tuple[Space, Placement]:
        image = Image()
        image.notes.update(_decode_notes(self._notes))
        space = Space(image, 0.0, 0)
        return space, Placement(space.catalog, self._office.peers.count)

    def session(self, client: Client) -> Session:
        if (session := self._sessions.get(client)) is None:
            shared = {} if client.read_only else self.space.selections
            session = self._sessions[client] = Session(client.hello.client, client.read_only, 0, shared)
            session.own_shapes = self.own_shapes.setdefault(client, {})
        return session

    def select(self, client: Client, query: bytes) -> Selection:
        return self.space.select(self.session(client), query)

    def homes(self, client: Client, query: bytes) -> list[int]:
        """For calls that go in write order."""
        return self.placement.of_selection(self.space.match(self.session(client), query))

    async def refresh(self, digest: bytes = b"") -> None:
        notes = (await answer_of(self._office.ask(self._source, Types(0, digest)))).packed
        if notes != self._notes:
            self._notes = notes
            self.space, self.placement = self.copy()
            self._sessions.clear()

    async def follow(self) -> None:
        while True:
            try:
                await self.refresh(digest_of(self._notes) if self.current else b"")
                self.current = True
            except SpaceError:
                self.current = False
                await asyncio.sleep(RETRY_SECONDS)


class Courier:
    """Carries one partition's parcels (`engine/parcels.py`). Any number of routers may do so at once."""

    def __init__(self, office: Office, origin: int) -> None:
        self._office = office
        self._origin = origin
        self._carried = [0] * office.peers.count
        self._wanted = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []

    def flush(self) -> "asyncio.Future[None]":
        """Done once all that the partition had committed at this call has been stored where it belongs."""
        self._waiting.append(done := asyncio.get_running_loop().create_future())
        self._wanted.set()
        return done

    async def run(self) -> None:
        await asyncio.gather(self._carry_when_wanted(), self._sweep())

    async def _sweep(self) -> None:
        """It waits at the partition, since in a cluster each answer costs a commit."""
        while True:
            await self._office.ask(self._origin, Unshipped(0))
            await self.flush()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _carry_when_wanted(self) -> None:
        loop = asyncio.get_running_loop()
        reported, reported_at = list(self._carried), loop.time()
        while True:
            self._wanted.clear()
            waiting, self._waiting = self._waiting, []
            await self._carry_all()
            for done in waiting:
                if not done.done():
                    done.set_result(None)
            if reported != self._carried and loop.time() >= reported_at + RECEIPT_SECONDS:
                reported, reported_at = list(self._carried), loop.time()
                self._office.ask(self._origin, Shipped(0, reported))  # if it is lost, a later one says the same
            with suppress(TimeoutError):
                async with asyncio.timeout(None if reported == self._carried else RECEIPT_SECONDS):
                    await self._wanted.wait()

    async def _carry_all(self) -> None:
        more = True
        while more:
            try:
                more = await self._carry()
            except SpaceError as error:
                log.debug("the parcels of partition %d must wait: %s", self._origin, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _carry(self) -> bool:
        answer = await answer_of(self._office.ask(self._origin, Outbox(0, list(self._carried))))
        if answer is None:
            return False
        notes, more = _decode_outbox(answer.packed)
        by_target: dict[int, list[Parcel]] = {}
        for parcel in map(decode_parcel, notes):
            by_target.setdefault(parcel.target, []).append(parcel)
        await answers_of([self._office.ask(target, Deliver(0, parcels)) for target, parcels in by_target.items()])
        for target, parcels in by_target.items():
            self._carried[target] = parcels[-1].number
        return more
