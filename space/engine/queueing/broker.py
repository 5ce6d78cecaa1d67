"""Subscriptions: a query's entries are pushed to its members in turn, as claims, while each has room.

A sticky group goes to the member that owns it (`shares.py`). Only a group's free head is ever dealt, so owners can
change at any moment without reordering anything. A deal looks only at the members that may get an entry.
"""

import heapq
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Hashable
from functools import partial
from itertools import count
from typing import TypeVar

from msgspec import Struct, structs

from space.engine.lifecycle import Lifecycle
from space.engine.planning.queries import Queries
from space.engine.planning.selection import Selection
from space.engine.queueing.dequeue import Dequeue
from space.engine.queueing.shares import MemberDequeue, SlotOwners
from space.engine.runtime.core import Wait, WaitQueue
from space.engine.runtime.memory import Memory
from space.engine.session import Session
from space.engine.storage.table import Run, Table
from space.wire import limits
from space.wire.commands import Cursor, is_after
from space.wire.errors import SpaceError
from space.wire.results import EntryMeta

TOPIC = "subscription"
"""Each subscription's `Terms`, under its number. With `COPIED` after the number: the hold of its last copy."""
COPIED = " copied"
SUBSCRIBER_BYTES = 3000
COPY_BYTES = 300
COPY_BYTES_ALWAYS_KEPT = 1 * limits.MIB
"""The copies that a subscriber may keep even while the space is at its memory ceiling."""

moments = count(1)
"""Orders turns and changes within this process."""

T = TypeVar("T")
Delivery = tuple[str, int, bytes, EntryMeta]


class Terms(Struct, array_like=True, frozen=True):
    """What a client has subscribed to. This is a stored format."""

    client: str
    query: bytes
    member: str
    depth: int
    sticky: bool
    broker: bytes
    """The broker's name, which is the same for all who share out one query, whatever version of its class each has."""
    shared: bool = False
    """True if an extension deals the entries, together with those of other engines."""


class Subscriber:
    """An open subscription, with the copies that it has not collected."""

    def __init__(self, number: int, terms: Terms, session: Session, memory: Memory) -> None:
        self.number = number
        self.terms = terms
        self.session = session
        self.queue = WaitQueue()
        self.copies: deque[Delivery] = deque()
        self.copy_bytes = 0
        self.lagged = False
        self.lost_until = 0
        """The last hold whose copy went with a restart, unless the subscriber had collected it."""
        self._memory = memory
        self._own_bytes = SUBSCRIBER_BYTES + len(terms.query) + len(terms.broker)
        memory.used += self._own_bytes

    def close(self) -> None:
        self._memory.used -= self._own_bytes + self.copy_bytes
        self.copies.clear()

    def copy(self, delivery: Delivery) -> None:
        self.copies.append(delivery)
        self._count(COPY_BYTES + len(delivery[2]))
        most_bytes = limits.WATCH_BACKLOG_BYTES if self._memory.has_room() else COPY_BYTES_ALWAYS_KEPT
        if self.lagged or len(self.copies) > limits.WATCH_BACKLOG_EVENTS or self.copy_bytes > most_bytes:
            self.lagged = True
            self.forget_copies([delivery[3].hold])

    def forget_copies(self, cursor: Cursor) -> None:
        while self.copies and not is_after(self.copies[0][3].hold, cursor):
            self._count(-COPY_BYTES - len(self.copies.popleft()[2]))

    def _count(self, size: int) -> None:
        self.copy_bytes += size
        self._memory.used += size


class Audience:
    """The members that see the same entries, but for the groups that each owns."""

    def __init__(self, key: Hashable, number: int) -> None:
        self.key = key
        self.number = number
        self.members: set[str] = set()
        self.hungry: set[str] = set()
        """The members that are connected and have room."""
        self.in_turn: list[tuple[int, str]] = []
        """The hungry members, sorted by their turns."""
        self.stalled = False
        """True if the members' query could not be run when it was last tried."""


class Broker:
    """Deals one query's entries to its members. An extension may subclass it, and use its protected methods."""

    def __init__(self, lifecycle: Lifecycle, queries: Queries) -> None:
        self._lifecycle, self._queries = lifecycle, queries
        self._core, self._dealt = lifecycle.core, lifecycle.catalog.storage.dealt
        self.members: dict[str, list[Subscriber]] = {}
        """Each member's subscribers. The first holds the member's entries, and the others get copies."""
        self.turns: dict[str, int] = {}
        """When each member was last dealt to, or joined."""
        self.owners = SlotOwners(self._core.memory)
        self.audiences: dict[Hashable, Audience] = {}
        self.audience_of: dict[str, Audience] = {}
        self._doubtful: set[str] = set()
        """The members to file again before the next deal: those whose room has changed, and those that are away."""
        self._listened: set[WaitQueue] = set()

    @property
    def stalled(self) -> bool:
        return any(audience.stalled for audience in self.audiences.values())

    def join(self, subscriber: Subscriber) -> None:
        member = subscriber.terms.member
        if member not in self.members:
            self.members[member], self.turns[member] = [], self._first_turn(subscriber)
            self.owners.join(member)
        insort(self.members[member], subscriber, key=lambda one: one.number)
        self._regroup(member)

    def leave(self, subscriber: Subscriber) -> None:
        member = subscriber.terms.member
        self.members[member].remove(subscriber)
        if not self.members[member]:
            self._unfile(member)
            del self.members[member], self.turns[member]
            self.owners.leave(member)
        self._regroup(member)

    def notify(self, member: str | None = None) -> None:
        """Deal again at the end of this call, since there may be new entries, or room in this member."""
        if member is not None:
            self._doubtful.add(member)
        self._core.unsettled[self._pump] = None

    def _first_turn(self, subscriber: Subscriber) -> int:
        return next(moments)

    def _regroup(self, member: str) -> None:
        """Share the groups out again, after a member has come or gone, or has got another holder."""
        self.owners.even_out()
        self.owners.changed.clear()
        self.notify(member)

    # Who has room

    def file(self, member: str, turn: int | None = None) -> None:
        """Put a member into its audience, and if it has room, into the audience's rotation."""
        holder = self.members[member][0]
        self._unfile(member)
        self.turns[member] = turn or self.turns[member]
        if (key := _audience_key(holder)) not in self.audiences:
            self.audiences[key] = Audience(key, next(moments))
        audience = self.audience_of[member] = self.audiences[key]
        audience.members.add(member)
        if not holder.session.connected:
            self._doubtful.add(member)
        elif len(self._dealt.get(holder.number, ())) < holder.terms.depth:
            audience.hungry.add(member)
            insort(audience.in_turn, (self.turns[member], member))

    def _unfile(self, member: str) -> None:
        if audience := self.audience_of.pop(member, None):
            audience.members.remove(member)
            if member in audience.hungry:
                audience.hungry.remove(member)
                del audience.in_turn[bisect_left(audience.in_turn, (self.turns[member], member))]

    def _file_the_doubtful(self) -> list[Audience]:
        """File the doubtful members again, and give the audiences in which someone has room."""
        doubtful, self._doubtful = self._doubtful, set()
        for member in doubtful:
            if member in self.members:
                self.file(member)
        if len(self.audiences) > 1:
            self.audiences = {key: audience for key, audience in self.audiences.items() if audience.members}
        return [audience for audience in self.audiences.values() if audience.hungry]

    def _is_as_filed(self, member: str) -> bool:
        """Check a member before use: nothing tells a broker when a client goes away, or begins to pass over entries."""
        holder = self.members[member][0]
        if holder.session.connected and self.audience_of[member].key == _audience_key(holder):
            return True
        self.notify(member)
        self._unfile(member)
        return False

    def _first_of(self, audience: Audience) -> str | None:
        while audience.in_turn and not self._is_as_filed(audience.in_turn[0][1]):
            pass
        return audience.in_turn[0][1] if audience.in_turn else None

    # Dealing

    def selection(self, member: str) -> Selection:
        holder = self.members[member][0]
        return self._queries.select(holder.session, holder.terms.query)

    def keeps_groups(self, member: str, selection: Selection) -> bool:
        return self.members[member][0].terms.sticky and any(part.table.groups for part in selection.parts)

    def _pump(self) -> None:
        """Deal to the members in turn, until none that has room can get an entry."""
        queues: set[WaitQueue] = set()
        waiting: list[tuple[int, str]] = []
        for audience in self._file_the_doubtful():
            if len(audience.in_turn) == 1:
                waiting += audience.in_turn
            elif candidates := self._attempt(audience, partial(self._candidates, audience), queues):
                waiting += [(self.turns[member], member) for member in candidates]
        heapq.heapify(waiting)
        unserved: set[str | Audience] = set()
        while waiting:
            turn, member = heapq.heappop(waiting)
            if turn != self.turns[member] or member in unserved or member not in self.audience_of:
                continue
            if (audience := self.audience_of[member]) in unserved:
                continue
            if self._is_as_filed(member):
                if not self._attempt(audience, partial(self._serve, member, queues, unserved), queues):
                    unserved.add(member)
                elif member in audience.hungry:
                    heapq.heappush(waiting, (self.turns[member], member))
            if audience.in_turn and (first := self._first_of(audience)) is not None and first not in unserved:
                heapq.heappush(waiting, (self.turns[first], first))
        self._listen_to(queues)

    def _candidates(self, audience: Audience) -> set[str]:
        """The members with room that own an entry, and the next in turn for the entries that nobody owns."""
        if (first := self._first_of(audience)) is None:
            return set()
        if not self.keeps_groups(first, selection := self.selection(first)):
            return {first}
        return {first} | MemberDequeue(selection, self.owners, first).owners_with_entries(audience.hungry)

    def _serve(self, member: str, queues: set[WaitQueue], unserved: set[str | Audience]) -> bool:
        selection = self.selection(member)
        if self.keeps_groups(member, selection):
            dequeue: Dequeue = MemberDequeue(selection, self.owners, member)
        else:
            dequeue = Dequeue(selection, 1, True, None, False)
        if self.deal(dequeue, member, next(moments)):
            return True
        self._listen_for(member, dequeue, queues)
        if dequeue.refused and len(selection.parts) == 1:  # by a rule for the whole type
            unserved.add(self.audience_of[member])
        return False

    def _listen_for(self, member: str, dequeue: Dequeue, queues: set[WaitQueue]) -> None:
        """After a dequeue has found nothing, add the wait queue that will tell of more."""
        queues.add(dequeue.queue(self))
        if dequeue.selection.may_pass_over:
            self._core.wake(self.members[member][0].queue)  # collecting reports it

    def _attempt(self, audience: Audience, work: Callable[[], T], queues: set[WaitQueue]) -> T | None:
        """Do some work for an audience. Gives None if its query must wait, or cannot be run."""
        try:
            result, audience.stalled = work(), False
            return result
        except Wait as wait:
            queues.add(wait.queue)
        except SpaceError:  # as when the type was dropped; collecting tells the members so
            for member in () if audience.stalled else audience.members:
                self._core.wake(self.members[member][0].queue)
            audience.stalled = True
        return None

    def _listen_to(self, queues: set[WaitQueue]) -> None:
        for queue in queues:
            queue.listeners.add(self.notify)
        for queue in self._listened - queues:
            queue.listeners.discard(self.notify)
            if queue.on_empty is not None and not queue.calls and not queue.listeners:
                queue.on_empty()
        self._listened = queues

    def deal(self, dequeue: Dequeue, member: str, turn: int) -> tuple[Table, Run] | None:
        """Have a member hold the dequeue's one entry, if it has any, and give that entry."""
        holder, *others = self.members[member]
        dealt = None
        for store, seqs in dequeue:
            table, run = dealt = store.table, store.table.runs(seqs)[0]
            hold = self._core.new_seq()
            meta = self._lifecycle.hold(table, run, hold, holder.terms.client, None, holder.number)
            table.taken.add(self._core.now, 1)
            self._core.wake(holder.queue)
            for other in others:
                other.copy((table.name, seqs[0], run.rows[0], structs.replace(meta, holder="")))
                self._core.set_system_row(TOPIC, f"{other.number}{COPIED}", hold)
                self._core.wake(other.queue)
            self.file(member, turn)
        return dealt


def _audience_key(holder: Subscriber) -> Hashable:
    session = holder.session
    return holder.terms.query, holder.terms.sticky, session if session.unreadable else None
