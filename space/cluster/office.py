"""What a router does on its own account: it has conversations of its own, and keeps a copy of the catalog."""

import asyncio
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import msgpack

from space.cluster.client import Client, Pending, SharedClock, answer_of
from space.cluster.peers import Peers
from space.engine.effects import Image
from space.engine.handlers.peers import digest_of
from space.engine.placement import Placement
from space.engine.selection import Selection
from space.engine.session import Session
from space.engine.state import Space
from space.wire.commands import Command
from space.wire.errors import SpaceError
from space.wire.frames import Hello
from space.wire.peers import Types
from space.wire.schema import Schema

RETRY_SECONDS = 0.1

_decode_notes = msgpack.Decoder(dict[str, dict[str, bytes]]).decode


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
        for task in self.spreading:
            task.cancel()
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
