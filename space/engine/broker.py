"""Subscriptions: a query's entries are pushed to its members in turn, as claims, while each has room.

A sticky group goes to the member that owns its slot. Only a group's free head is ever dealt, so owners can change at
any moment without reordering anything.
"""

from collections import Counter, deque
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct, msgpack, structs

from space.engine.core import Line, Wait
from space.engine.handout import Handout
from space.engine.selection import Selection
from space.engine.session import Session
from space.engine.shelf import Record
from space.engine.table import Table
from space.wire import limits
from space.wire.errors import SpaceError
from space.wire.results import Marks

if TYPE_CHECKING:
    from space.engine.state import Space

TOPIC = "subscription"
SLOTS = 4093
"""Groups are hashed to this many, which bounds what stickiness remembers."""

Delivery = tuple[str, int, bytes, Marks]


class Terms(Struct, array_like=True, frozen=True):
    client: str
    query: bytes
    member: str
    depth: int
    sticky: bool
    broker: bytes
    """The same for all who share out one query, whatever version of its class each has."""


class Subscriber:
    def __init__(self, number: int, terms: Terms, session: Session) -> None:
        self.number = number
        self.terms = terms
        self.session = session
        self.line = Line()
        self.copies: deque[Delivery] = deque()
        self.copy_bytes = 0
        self.lagged = False
        self.stalled = False
        """Its query could not be run when it was last to be dealt to."""

    def copy(self, delivery: Delivery) -> None:
        self.copies.append(delivery)
        self.copy_bytes += len(delivery[2])
        if len(self.copies) > limits.WATCH_BACKLOG_EVENTS or self.copy_bytes > limits.WATCH_BACKLOG_BYTES:
            self.lagged = True
        self.forget_copies(delivery[3].hold if self.lagged else 0)

    def forget_copies(self, up_to_hold: int) -> None:
        while self.copies and self.copies[0][3].hold <= up_to_hold:
            self.copy_bytes -= len(self.copies.popleft()[2])


class Broker:
    def __init__(self, space: "Space") -> None:
        self._space = space
        self._core = space.core
        self.members: dict[str, list[Subscriber]] = {}
        """In the order of their turns. The first subscriber of each holds its entries."""
        self._owners: dict[int, str] = {}
        self._slots_owned: Counter[str] = Counter()
        self._generation = 0
        self._shares: dict[Subscriber, tuple[Selection, Selection]] = {}
        self._lines: set[Line] = set()

    def join(self, subscriber: Subscriber) -> None:
        self.members.setdefault(subscriber.terms.member, []).append(subscriber)
        self._rebalance()

    def leave(self, subscriber: Subscriber) -> None:
        member = subscriber.terms.member
        self.members[member].remove(subscriber)
        if not self.members[member]:
            del self.members[member]
        self._rebalance()

    def stir(self) -> None:
        self._core.unsettled[self._pump] = None

    def _rebalance(self) -> None:
        """Move as few slots as evens them out."""
        owners = self._owners = {slot: member for slot, member in self._owners.items() if member in self.members}
        owned = self._slots_owned = Counter(dict.fromkeys(self.members, 0))
        owned.update(owners.values())
        for slot, member in owners.items():
            poorest = min(owned, key=owned.__getitem__)
            if owned[member] > owned[poorest] + 1:
                owners[slot] = poorest
                owned.update({member: -1, poorest: +1})
        self._generation = self._core.new_seq()
        self._shares.clear()
        self.stir()

    def _owns(self, member: str, table: Table, seq: int, record: Record) -> bool:
        if table.groups is None:
            return True
        slot = hash(table.groups.key(table, seq, record)) % SLOTS
        if slot not in self._owners and self._slots_owned:
            owner = self._owners[slot] = min(self._slots_owned, key=self._slots_owned.__getitem__)
            self._slots_owned[owner] += 1
        return self._owners.get(slot) == member

    def _share(self, subscriber: Subscriber) -> Selection:
        terms = subscriber.terms
        whole = self._space.select(subscriber.session, terms.query)
        if not terms.sticky or all(part.table.groups is None for part in whole.parts):
            return whole
        if subscriber not in self._shares or self._shares[subscriber][0] is not whole:
            share = whole.narrowed((self._generation, terms.member), partial(self._owns, terms.member))
            self._shares[subscriber] = whole, share
        return self._shares[subscriber][1]

    def _pump(self) -> None:
        lines: set[Line] = set()
        hungry = deque(self.members)
        while hungry:
            member = hungry.popleft()
            holder = self.members[member][0]
            if not holder.session.connected or len(self._core.dealt.get(holder.number, ())) >= holder.terms.depth:
                continue
            try:
                handout = Handout(self._share(holder), 1, True, None, False)
                dealt, holder.stalled = self._deal(handout, member), False
                if dealt:
                    hungry.append(member)
                else:
                    lines.add(handout.line(self))
                    if self._space.select(holder.session, holder.terms.query).may_pass_over:
                        self._core.wake(holder.line)  # collecting reports it
            except Wait as wait:
                lines.add(wait.line)
            except SpaceError:
                if not holder.stalled:  # its type was dropped; collecting tells it so
                    holder.stalled = True
                    self._core.wake(holder.line)
        for line in lines:
            line.listeners.add(self.stir)
        for line in self._lines - lines:
            line.listeners.discard(self.stir)
            if line.on_empty is not None and not line.calls and not line.listeners:
                line.on_empty()
        self._lines = lines

    def _deal(self, handout: Handout, member: str) -> bool:
        holder, *others = self.members[member]
        dealt = False
        for shelf, seqs in handout:
            table, dealt = shelf.table, True
            (run,) = table.runs(seqs)
            hold = self._core.new_seq()
            marks = self._space.lifecycle.hold(table, run, hold, holder.terms.client, None, holder.number)
            table.taken.add(self._core.now, 1)
            self._core.wake(holder.line)
            for other in others:
                other.copy((table.name, seqs[0], run.rows[0], structs.replace(marks, holder="")))
                self._core.wake(other.line)
            self.members[member] = self.members.pop(member)
        return dealt


class Subscriptions:
    """They are noted in the journal, so they and their holds outlast a restart."""

    def __init__(self, space: "Space") -> None:
        self._space = space
        self._core = space.core
        self.open: dict[int, Subscriber] = {}
        self.brokers: dict[Hashable, Broker] = {}

    def restore(self) -> None:
        """Once the clients are back."""
        for number, note in sorted((int(key), note) for key, note in self._core.notes[TOPIC].items()):
            self._open(number, msgpack.decode(note, type=Terms))

    def subscribe(self, terms: Terms) -> int:
        number = self._core.new_seq()
        self._core.note(TOPIC, str(number), terms)
        self._open(number, terms)
        return number

    def unsubscribe(self, subscriber: Subscriber) -> None:
        broker = self.brokers[subscriber.terms.broker]
        broker.leave(subscriber)
        if not broker.members:
            del self.brokers[subscriber.terms.broker]
        del self.open[subscriber.number], self._core.on_room[subscriber.number]
        self._core.note(TOPIC, str(subscriber.number), None)
        self._core.wake(subscriber.line)

    def _open(self, number: int, terms: Terms) -> None:
        subscriber = self.open[number] = Subscriber(number, terms, self._space.sessions[terms.client])
        broker = self.brokers.setdefault(terms.broker, Broker(self._space))
        self._core.on_room[number] = broker.stir
        broker.join(subscriber)
