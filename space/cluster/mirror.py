"""A router's copy of the catalog, and what keeps a call from being routed by an old one.

With several routers, one may define a type while another has yet to hear of it. So a router routes only under a lease:
a partition has lately vouched that the copy is what it has. A change returns to its caller only once every lease on the
earlier catalog has been given up or has run out (`handlers/vouching.py`). Any partition can vouch, so losing one stops
no router.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from weakref import WeakKeyDictionary

from msgspec import msgpack

from space.cluster.client import REACH_SECONDS, Client, answer_of, answers_of
from space.cluster.office import RETRY_SECONDS, Office
from space.cluster.upstream import Pending
from space.engine.effects import Image
from space.engine.handlers.vouching import LEASE_SECONDS, digest_of
from space.engine.placement import Placement
from space.engine.selection import Selection
from space.engine.session import Session
from space.engine.state import Space
from space.wire.errors import SpaceError, Unavailable
from space.wire.peers import Outlast, Types, Vouch
from space.wire.schema import Schema

TRUST_SECONDS = 0.9 * LEASE_SECONDS
"""Counted from before the partition counts, and with room for clocks that run at different speeds."""

decode_notes = msgpack.Decoder(dict[str, dict[str, bytes]]).decode


class Mirror:
    """The catalog, in a space without entries. It follows the last partition, which is the last to learn of a type."""

    def __init__(self, office: Office, sole: bool) -> None:
        """`sole`: every change passes through this router, so it needs no lease."""
        self._office = office
        self._sole = sole
        self._source = office.peers.count - 1
        self._notes = msgpack.encode({})
        self._digest = b""
        self._trusted_until = self._asked_at = -inf
        self._renewed = asyncio.Event()
        self._sessions: WeakKeyDictionary[Client, Session] = WeakKeyDictionary()
        self.own_shapes: WeakKeyDictionary[Client, dict[int, Schema]] = WeakKeyDictionary()
        """The classes of read-only clients."""
        self.space, self.placement = self.copy()
        self.on_change: Callable[[], None] = lambda: None

    def copy(self) -> tuple[Space, Placement]:
        image = Image()
        image.notes.update(decode_notes(self._notes))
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

    # Following

    @property
    def loaded(self) -> bool:
        return bool(self._digest)

    async def refresh(self, unless: bytes = b"") -> None:
        """With a digest, wait until the catalog has another."""
        notes = (await answer_of(self._office.ask(self._source, Types(0, unless)))).packed
        if (digest := digest_of(decode_notes(notes))) == self._digest:
            return
        self._notes, self._digest = notes, digest
        self.space, self.placement = self.copy()
        self._sessions.clear()
        self.on_change()
        if self._sole:
            self._trust_until(inf)
        else:
            self._trusted_until = -inf
            self._ask_for_lease()  # which gives up the old ones

    async def follow(self) -> None:
        while True:
            try:
                await self.refresh(self._digest)
            except SpaceError:
                await asyncio.sleep(RETRY_SECONDS)

    # Leases. An idle router lets its own run out, since in a cluster each answer costs a commit.

    def is_current(self) -> bool:
        """Whether the calls that have arrived may be routed by this copy."""
        now = monotonic()
        if now > self._trusted_until - TRUST_SECONDS / 2 and now > self._asked_at + RETRY_SECONDS and self.loaded:
            self._ask_for_lease()
        return now < self._trusted_until

    async def become_current(self) -> None:
        """For the calls that have arrived by now."""
        arrived = monotonic()
        while not self.is_current() and self._trusted_until <= arrived:
            if monotonic() > arrived + REACH_SECONDS:
                raise Unavailable(f"partition {self._source} cannot be reached, and no other has the same catalog")
            with suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._renewed.wait()

    async def publish(self, client: Client) -> None:
        """After a change: wait until no router can route by what was before."""
        await self.refresh()
        if not self._sole:
            await answers_of(client.ask_each(self.placement.everywhere, lambda: Outlast(0)))

    def _ask_for_lease(self) -> None:
        self._asked_at = monotonic()
        for partition in self.placement.everywhere:
            pending = self._office.ask(partition, Vouch(0, self._digest))
            pending.add_done_callback(partial(self._vouched, self._digest, self._asked_at))

    def _vouched(self, digest: bytes, asked_at: float, pending: Pending) -> None:
        if pending.result() == 1 and digest == self._digest:
            self._trust_until(asked_at + TRUST_SECONDS)

    def _trust_until(self, time: float) -> None:
        self._trusted_until = max(self._trusted_until, time)
        self._renewed.set()
        self._renewed.clear()
