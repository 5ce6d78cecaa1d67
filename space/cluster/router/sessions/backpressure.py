"""Flow control between a client that reads slowly and its partitions."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager

from space.cluster.router.sessions.conversations import Conversations
from space.partition.link import Link

RECHECK_SECONDS = 0.005


class Backpressure:
    """Leaves replies with the partitions while their client is not reading, so that the router buffers none."""

    def __init__(self, conversations: Conversations, link: Link) -> None:
        self._conversations = conversations
        self._link = link
        self._dependents = 0
        self._reading = True
        self._rechecking = False

    def keep_reading(self, change: int) -> None:
        """Count, with +1 and -1, the questions in these conversations whose answers other clients wait for."""
        self._dependents += change
        self.adjust()

    def adjust(self) -> None:
        if self._conversations.closed:
            return
        reading = not self._link.congested or self._dependents > 0
        if reading != self._reading:
            self._reading = reading
            for upstream in self._conversations.upstreams.values():
                if upstream.channel is not None:
                    upstream.channel.set_reading(reading)
        if not reading and not self._rechecking:
            self._rechecking = True
            self._conversations.loop.call_later(RECHECK_SECONDS, self._recheck)

    def _recheck(self) -> None:
        self._rechecking = False
        self.adjust()


@contextmanager
def kept_reading(clients: Collection[Backpressure]) -> Iterator[None]:
    """Keep reading these clients' connections to the partitions, since other clients depend on the answers."""
    for client in clients:
        client.keep_reading(+1)
    try:
        yield
    finally:
        for client in clients:
            client.keep_reading(-1)
