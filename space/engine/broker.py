"""Subscriptions: a query's entries are pushed to its members in turn, as claims, while each has room.

A sticky group goes to the member that owns its slot. Only a group's free head is ever dealt, so owners can change at
any moment without reordering anything.
"""

from bisect import insort
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, structs

from space.engine.core import Line, Wait
from space.engine.handout import Handout
from space.engine.selection import Selection
from space.engine.session import Session
from space.engine.shelf import Record
from space.engine.table import Run, Table
from space.wire import limits
from space.wire.commands import Cursor, is_after
from space.wire.errors import Misrouted, SpaceError
from space.wire.results import Marks

if TYPE_CHECKING:
    from space.engine.state import Space

TOPIC = "subscription"
"""Each subscription's `Terms`, under its number. With `COPIED` after the number: the hold of its last copy."""
COPIED = " copied"
SLOTS = 4093
"""Groups are hashed to this many, which bounds what stickiness remembers."""

_versions = count(1)

T = TypeVar("T")
Delivery = tuple[str, int, bytes, Marks]


class Terms(Struct, array_like=True, frozen=True):
    client: str
    query: bytes
    member: str
    depth: int
    sticky: bool
    broker: bytes
    """The same for all who share out one query, whatever version of its class each has."""
    shared: bool = False
    """It covers other partitions too."""


class Subscriber:
    def __init__(self, number: int, terms: Terms, session: Session) -> None:
        self.number = number
        self.terms = terms
        self.session = session
        self.line = Line()
        self.copies: deque[Delivery] = deque()
        self.copy_bytes = 0
        self.lagged = False
        self.lost_until = 0
        """Its copies up to this hold went with a restart, unless it had collected them."""
        self.stalled = False
        """Its query could not be run when it was last to be dealt to."""

    def copy(self, delivery: Delivery) -> None:
        self.copies.append(delivery)
        self.copy_bytes += len(delivery[2])
        if (
            self.lagged
            or len(self.copies) > limits.WATCH_BACKLOG_EVENTS
            or self.copy_bytes > limits.WATCH_BACKLOG_BYTES
        ):
            self.lagged = True
            self.forget_copies([delivery[3].hold])

    def forget_copies(self, cursor: Cursor) -> None:
        while self.copies and not is_after(self.copies[0][3].hold, cursor):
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
        insort(self.members.setdefault(subscriber.terms.member, []), subscriber, key=lambda one: one.number)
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
        self._owners = {slot: member for slot, member in self._owners.items() if member in self.members}
        self._slots_owned = Counter(dict.fromkeys(self.members, 0))
        self._slots_owned.update(self._owners.values())
        self._even_out()
        self._forget_shares()
        self.stir()

    def _even_out(self) -> None:
        """Move as few slots as that takes."""
        for slot, member in self._owners.items():
            if self._slots_owned[member] > self._slots_owned[poorest := self._poorest()] + 1:
                self._give(slot, poorest)

    def _poorest(self) -> str:
        return min(self._slots_owned, key=self._slots_owned.__getitem__)

    def _give(self, slot: int, member: str) -> None:
        if slot in self._owners:
            self._slots_owned[self._owners[slot]] -= 1
        self._owners[slot] = member
        self._slots_owned[member] += 1

    def _forget_shares(self) -> None:
        self._generation = self._core.new_seq()
        self._shares.clear()

    def _owns(self, member: str, table: Table, seq: int, record: Record) -> bool:
        if (slot := _slot_of(table, seq, record)) is None:
            return True
        if slot not in self._owners and self._slots_owned:
            self._give(slot, self._poorest())
        return self._owners.get(slot) == member

    def share(self, subscriber: Subscriber) -> Selection:
        terms = subscriber.terms
        whole = self._space.select(subscriber.session, terms.query)
        if not terms.shared and not self._space.subscriptions.has_all(whole):
            raise Misrouted("it has come to cover several partitions")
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
            if self._serve(member, partial(self.deal, member=member), lines):
                hungry.append(member)
        self._listen_to(lines)

    def _serve(self, member: str, serve: Callable[[Handout], T], lines: set[Line]) -> T | None:
        """If the member has room. If that gives None, the line on which it must wait is added to `lines`."""
        holder = self.members[member][0]
        if not holder.session.connected or len(self._core.dealt.get(holder.number, ())) >= holder.terms.depth:
            return None
        try:
            handout = Handout(self.share(holder), 1, True, None, False)
            served, holder.stalled = serve(handout), False
            if served is None:
                lines.add(handout.line(self))
                if self._space.select(holder.session, holder.terms.query).may_pass_over:
                    self._core.wake(holder.line)  # collecting reports it
            return served
        except Wait as wait:
            lines.add(wait.line)
        except SpaceError:
            if not holder.stalled:  # its type was dropped, or has spread; collecting tells it so
                holder.stalled = True
                self._core.wake(holder.line)
        return None

    def _listen_to(self, lines: set[Line]) -> None:
        for line in lines:
            line.listeners.add(self.stir)
        for line in self._lines - lines:
            line.listeners.discard(self.stir)
            if line.on_empty is not None and not line.calls and not line.listeners:
                line.on_empty()
        self._lines = lines

    def deal(self, handout: Handout, member: str) -> tuple[Table, Run] | None:
        """The handout's one entry, if it has any."""
        holder, *others = self.members[member]
        dealt = None
        for shelf, seqs in handout:
            table, run = dealt = shelf.table, shelf.table.runs(seqs)[0]
            hold = self._core.new_seq()
            marks = self._space.lifecycle.hold(table, run, hold, holder.terms.client, None, holder.number)
            table.taken.add(self._core.now, 1)
            self._core.wake(holder.line)
            for other in others:
                other.copy((table.name, seqs[0], run.rows[0], structs.replace(marks, holder="")))
                self._core.note(TOPIC, f"{other.number}{COPIED}", hold)
                self._core.wake(other.line)
            self.members[member] = self.members.pop(member)
        return dealt


class SharedBroker(Broker):
    """One partition's part of a broker that covers several. It deals, and moves slots, only as a router says."""

    def __init__(self, space: "Space", name: bytes) -> None:
        super().__init__(space)
        self._name = name
        self.token = self.version = 0
        self.turns: dict[str, int] = {}
        self.elsewhere: dict[str, int] = {}
        """How many slots each member was last heard to own in other partitions."""
        self._settled: set[int] = set()
        """The slots that have been dealt from since the members changed, and so must stay."""
        self._slots_settled: Counter[str] = Counter()

    def visit(self, show: Callable[[Handout], T]) -> dict[str, T | None]:
        """Each member that has room here. The router is told once there may be something for those that get None."""
        lines: set[Line] = set()
        shown = {member: self._serve(member, show, lines) for member in self.members}
        self._listen_to(lines)
        return shown

    def slots_of(self, member: str) -> tuple[int, int]:
        """How many it owns, and how many of those may move."""
        return self._slots_owned[member], self._slots_owned[member] - self._slots_settled[member]

    def move(self, moves: list[tuple[str, str]]) -> None:
        movable: dict[str, list[int]] = {}
        for slot, member in self._owners.items():
            if slot not in self._settled:
                movable.setdefault(member, []).append(slot)
        for giver, taker in moves:
            if movable.get(giver) and taker in self.members:
                self._give(movable[giver].pop(), taker)
        self._forget_shares()

    def deal(self, handout: Handout, member: str) -> tuple[Table, Run] | None:
        if dealt := super().deal(handout, member):
            table, run = dealt
            slot = _slot_of(table, run.seqs[0], run.records[0])
            if slot is not None and slot in self._owners and slot not in self._settled:
                self._settled.add(slot)
                self._slots_settled[self._owners[slot]] += 1
        return dealt

    def _even_out(self) -> None:
        self._settled.clear()
        self._slots_settled.clear()
        self.turns = {member: turn for member, turn in self.turns.items() if member in self.members}

    def _poorest(self) -> str:
        return min(self._slots_owned, key=lambda member: self._slots_owned[member] + self.elsewhere.get(member, 0))

    def _pump(self) -> None:
        """Nothing more is heard of new entries until the router has looked."""
        self._listen_to(set())
        self.version = next(_versions)
        if line := self._space.subscriptions.stewards.get(self._name):
            self._core.wake(line)


def _slot_of(table: Table, seq: int, record: Record) -> int | None:
    return None if table.groups is None else hash(table.groups.key(table, seq, record)) % SLOTS
