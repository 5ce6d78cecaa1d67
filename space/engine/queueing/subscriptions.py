"""The open subscriptions, and their brokers. They are journaled, so they and their holds outlast a restart."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import msgpack

from space.cluster.participant.shared_broker import SharedBroker
from space.engine.planning.selection import Selection
from space.engine.queueing.broker import COPIED, TOPIC, Broker, Subscriber, Terms
from space.engine.runtime.core import WaitQueue

if TYPE_CHECKING:
    from space.engine.state import Space


class Subscriptions:
    """All that are open in one engine."""

    def __init__(self, space: "Space") -> None:
        self._space = space
        self._core = space.core
        self.open: dict[int, Subscriber] = {}
        self.brokers: dict[Hashable, Broker] = {}
        self.has_all: Callable[[Selection], bool] = lambda _: True
        """Whether this partition can deal a query's entries by itself."""
        self.stewards: dict[bytes, WaitQueue] = {}
        """Routers that wait for a shared broker to stir."""

    def restore(self) -> None:
        """Once the clients are back."""
        notes = self._core.system_rows[TOPIC]
        for number in sorted(int(key) for key in notes if not key.endswith(COPIED)):
            self._open(number, msgpack.decode(notes[str(number)], type=Terms))
            if copied := notes.get(f"{number}{COPIED}"):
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
        del self.open[subscriber.number], self._core.on_room[subscriber.number]
        self._core.set_system_row(TOPIC, str(subscriber.number), None)
        self._core.set_system_row(TOPIC, f"{subscriber.number}{COPIED}", None)
        self._core.wake(subscriber.queue)

    def _open(self, number: int, terms: Terms) -> None:
        subscriber = self.open[number] = Subscriber(
            number, terms, self._space.sessions[terms.client], self._core.memory
        )
        if terms.broker not in self.brokers:
            self.brokers[terms.broker] = (
                SharedBroker(self._space, terms.broker) if terms.shared else Broker(self._space)
            )
        broker = self.brokers[terms.broker]
        self._core.on_room[number] = partial(broker.notify, terms.member)
        broker.join(subscriber)
