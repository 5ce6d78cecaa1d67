"""The open subscriptions, and their brokers. They are journaled, so they and their holds outlast a restart."""

from collections.abc import Callable, Hashable
from functools import partial

from msgspec import msgpack

from space.engine.lifecycle import Lifecycle
from space.engine.planning.queries import Queries
from space.engine.queueing.broker import COPIED, TOPIC, Broker, Subscriber, Terms
from space.engine.session import Session


class Subscriptions:
    """The open subscriptions of one engine, by number, with a broker for each query."""

    def __init__(self, lifecycle: Lifecycle, queries: Queries, sessions: dict[str, Session]) -> None:
        self._core, self._storage, self._sessions = lifecycle.core, lifecycle.catalog.storage, sessions
        self._new_broker: Callable[[Terms], Broker] = lambda _: Broker(lifecycle, queries)
        self.open: dict[int, Subscriber] = {}
        self.brokers: dict[Hashable, Broker] = {}

    def use_brokers(self, new_broker: Callable[[Terms], Broker]) -> None:
        """Let an extension make the brokers, so that it can deal in its own way."""
        self._new_broker = new_broker

    def restore(self) -> None:
        """Open the stored subscriptions. Call this once the clients' sessions have been restored."""
        rows = self._core.system_rows[TOPIC]
        for number in sorted(int(key) for key in rows if not key.endswith(COPIED)):
            self._open(number, msgpack.decode(rows[str(number)], type=Terms))
            if copied := rows.get(f"{number}{COPIED}"):
                self.open[number].lost_until = msgpack.decode(copied)

    def subscribe(self, terms: Terms, number: int = 0) -> int:
        number = number or self._core.new_seq()
        self._core.set_system_row(TOPIC, str(number), terms)
        self._open(number, terms)
        return number

    def unsubscribe(self, subscriber: Subscriber) -> None:
        broker = self.brokers[subscriber.terms.broker]
        broker.leave(subscriber)
        subscriber.close()
        if not broker.members:
            del self.brokers[subscriber.terms.broker]
        del self.open[subscriber.number], self._storage.on_room[subscriber.number]
        self._core.set_system_row(TOPIC, str(subscriber.number), None)
        self._core.set_system_row(TOPIC, f"{subscriber.number}{COPIED}", None)
        self._core.wake(subscriber.queue)

    def _open(self, number: int, terms: Terms) -> None:
        subscriber = self.open[number] = Subscriber(number, terms, self._sessions[terms.client], self._core.memory)
        if terms.broker not in self.brokers:
            self.brokers[terms.broker] = self._new_broker(terms)
        broker = self.brokers[terms.broker]
        self._storage.on_room[number] = partial(broker.notify, terms.member)
        broker.join(subscriber)
