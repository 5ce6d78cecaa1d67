"""A router's own conversations with the partitions, for work that is no one client's."""

import asyncio

from space.cluster.router.allowance import Allowance
from space.cluster.router.asking import Asker, Pending
from space.cluster.router.peers import Peers
from space.cluster.router.sessions.conversations import Conversations, SharedClock
from space.wire.commands import Command
from space.wire.frames import Hello

RETRY_SECONDS = 0.1
SWEEP_SECONDS = 1.0
"""How often to look for work that a router or a client left unfinished when it died."""
SPREAD_SECONDS = 0.25
"""The longest that a taker waits for the rest of a write that spans partitions."""


class ControlClient(Asker):
    """The router's own conversation with each partition, which is opened again for the next question if it drops."""

    def __init__(self, peers: Peers) -> None:
        self.peers = peers
        self.everywhere = list(range(peers.count))
        self.clock = SharedClock()
        self.waiting_writes, self.waiting_takes = Allowance("writes"), Allowance("takes")
        self._spreading: set[Pending] = set()
        """The writes to several partitions, and the changes of rules, that are under way."""
        self._conversations: dict[int, Conversations] = {}

    def ask(self, partition: int, command: Command) -> Pending:
        if (conversation := self._conversations.get(partition)) is None or conversation.closed:
            conversation = self._conversations[partition] = Conversations(self.peers, self.clock, Hello())
        return conversation.ask(partition, command)

    def note_spreading(self, work: Pending) -> None:
        self._spreading.add(work)
        work.add_done_callback(self._spreading.discard)

    async def let_spread(self) -> None:
        """Wait for the writes under way, since a taker woken by the first part of one may find better in the rest."""
        if self._spreading:
            await asyncio.wait(self._spreading, timeout=SPREAD_SECONDS)

    def withdraw(self, partition: int, number: int) -> None:
        self._conversations[partition].withdraw(partition, number)

    def close(self) -> None:
        for task in self._spreading:
            task.cancel()
        for conversation in self._conversations.values():
            conversation.close()
