"""What a router does on its own account: it has conversations of its own with the partitions."""

import asyncio
from collections.abc import Callable
from typing import Any

from space.cluster.router.allowance import Allowance
from space.cluster.router.asking import Asker, Pending
from space.cluster.router.peers import Peers
from space.cluster.router.session import Client, SharedClock
from space.wire.commands import Command
from space.wire.frames import Hello

RETRY_SECONDS = 0.1
SWEEP_SECONDS = 1.0
"""How often to look for work that a router or a client left unfinished when it died."""
SPREAD_SECONDS = 0.25

Ask = Callable[[int, Command], Pending]
"""Sends a command to a partition, for a client or for the router itself."""


class ControlClient(Asker):
    """The router's own conversations. One that drops is opened again for the next question."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.clock = SharedClock()
        self.waiting_writes, self.waiting_takes = Allowance("writes"), Allowance("takes")
        self._spreading: set[asyncio.Future[Any]] = set()
        """The writes to several partitions, and the changes of rules, that are under way."""
        self._clients: dict[int, Client] = {}

    def ask(self, partition: int, command: Command) -> Pending:
        if (client := self._clients.get(partition)) is None or client.closed:
            client = self._clients[partition] = Client(self.peers, self.clock, Hello())
        return client.ask(partition, command)

    def note_spreading(self, work: "asyncio.Future[Any]") -> None:
        self._spreading.add(work)
        work.add_done_callback(self._spreading.discard)

    async def let_spread(self) -> None:
        """Whoever the first part of a write has woken waits a while for the rest, which may be better."""
        if self._spreading:
            await asyncio.wait(self._spreading, timeout=SPREAD_SECONDS)

    def withdraw(self, partition: int, number: int) -> None:
        self._clients[partition].withdraw(partition, number)

    def close(self) -> None:
        for task in self._spreading:
            task.cancel()
        for client in self._clients.values():
            client.close()
