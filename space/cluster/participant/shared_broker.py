"""The brokers of a partition that is one of several. `handlers/subscriptions.py` has the calls that drive them."""

from collections import Counter, OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from msgspec import structs

from space.engine.planning.selection import Selection
from space.engine.queueing.broker import Audience, Broker, Subscriber, moments
from space.engine.queueing.dequeue import Dequeue
from space.engine.queueing.shares import MemberDequeue, slot_of
from space.engine.runtime.core import WaitQueue
from space.engine.state import Space
from space.engine.storage.state_store import Record
from space.engine.storage.table import Run, Table
from space.index.keyed import Key
from space.wire.coordination import Bookmark, Heads, MemberStatus
from space.wire.errors import Misrouted

Show = Callable[[Dequeue], Heads | None]


class LocalBroker(Broker):
    """Deals a query whose matches all lie in this partition, for as long as they do."""

    def __init__(self, space: Space, has_all: Callable[[Selection], bool]) -> None:
        super().__init__(space.lifecycle, space.queries)
        self._has_all = has_all

    def selection(self, member: str) -> Selection:
        if not self._has_all(whole := super().selection(member)):
            raise Misrouted("the subscription has come to cover several partitions")
        return whole


class SharedBroker(Broker):
    """A partition's part of a subscription that covers several. It deals, and moves slots, only as a router says."""

    def __init__(self, space: Space, on_change: Callable[[], None]) -> None:
        super().__init__(space.lifecycle, space.queries)
        self.version = 0
        """Changes whenever there may be something new to deal."""
        self._on_change = on_change
        self._settled: set[int] = set()
        """The slots that have been dealt from since the members changed, and so must stay."""
        self._slots_settled: Counter[str] = Counter()
        self._log = 0
        self._changed_at: OrderedDict[str, int] = OrderedDict()
        """The log of changes to members, the latest last. Those that have left stay in it until it is begun afresh."""

    # Members

    def file(self, member: str, turn: int | None = None) -> None:
        super().file(member, turn)
        self._note_change(member)

    def _note_change(self, member: str) -> None:
        self._changed_at[member] = next(moments)
        self._changed_at.move_to_end(member)

    def _first_turn(self, subscriber: Subscriber) -> int:
        return subscriber.number

    def _regroup(self, member: str) -> None:
        for changed in (member, *self._slots_settled):
            self._note_change(changed)
        if len(self._changed_at) > 2 * len(self.members):
            self._log, self._changed_at = 0, OrderedDict.fromkeys(self.members, 0)
        self._settled.clear()
        self._slots_settled.clear()
        self.notify(member)

    def statuses_after(self, known: Bookmark) -> tuple[Bookmark, dict[str, MemberStatus | None]]:
        """The members that have changed since a bookmark, and the bookmark for the next poll."""
        self._file_the_doubtful()
        while self.owners.changed:
            self._note_change(self.owners.changed.pop())
        self._log, changed_at = self._log or self._core.new_seq(), self._changed_at
        recent = takewhile(lambda member: changed_at[member] > known.position, reversed(changed_at))
        names = recent if known.log == self._log else self.members
        return Bookmark(self._log, next(moments)), {member: self._status(member) for member in names}

    def _status(self, member: str) -> MemberStatus | None:
        if member not in self.members:
            return None
        holder, slots = self.members[member][0], len(self.owners.slots[member])
        held, movable = len(self._dealt.get(holder.number, ())), slots - self._slots_settled[member]
        connected, turn, audience = holder.session.connected, self.turns[member], self.audience_of[member].number
        return MemberStatus(holder.number, holder.terms.depth, held, connected, turn, slots, movable, audience)

    # Offers

    def offers(self, show: Show, only: list[str] | None) -> dict[Key, Heads]:
        """For `MemberReport.offer`. The version changes once there may be something for a member that has no offer."""
        queues: set[WaitQueue] = set()
        offers: dict[Key, Heads] = {}
        for audience in self._file_the_doubtful():
            self._attempt(audience, partial(self._offer_to, audience, show, only, offers, queues), queues)
        self._listen_to(queues)
        return offers

    def _offer_to(
        self, audience: Audience, show: Show, only: list[str] | None, offers: dict[Key, Heads], queues: set[WaitQueue]
    ) -> None:
        """Add an audience's common offer, and those of its members' own groups."""

        def offer(name: str | int, member: str, dequeue: Dequeue) -> None:
            if (heads := show(dequeue)) is None:
                self._listen_for(member, dequeue, queues)
            else:
                offers[name] = heads

        if (first := self._first_of(audience)) is None:
            return
        common = selection = self.selection(first)
        if self.keeps_groups(first, selection):
            grouped, common = _with_groups(selection, True), _with_groups(selection, False)
            asked = audience.hungry if only is None else audience.hungry.intersection(only)
            owning = MemberDequeue(grouped, self.owners, first).owners_with_entries(asked)
            for member in filter(self._is_as_filed, owning):
                offer(member, member, MemberDequeue(grouped, self.owners, member))
            if len(owning) < len(audience.hungry):
                self._listen_for(first, Dequeue(selection, 1, True, None, False), queues)
        if common.readable or common is selection:
            offer(audience.number, first, Dequeue(common, 1, True, None, False))

    # Orders

    def share(self, member: str) -> Selection:
        """All that a member may be dealt."""

        def owns(table: Table, seq: int, record: Record) -> bool:
            return (slot := _slot_of(table, seq, record)) is None or self.owners.of(slot) == member

        whole = self.selection(member)
        return whole.narrowed(member, owns) if self.keeps_groups(member, whole) else whole

    def rebalance(self, elsewhere: dict[str, int], moves: list[tuple[str, str]]) -> None:
        """Apply the fields of `PollMembers` that have these names."""
        for member, count in elsewhere.items():
            self.owners.note_elsewhere(member, count)
        for giver, taker in moves:
            movable = (slot for slot in reversed(self.owners.slots.get(giver, {})) if slot not in self._settled)
            if taker in self.members and (slot := next(movable, None)) is not None:
                self.owners.give(slot, taker)

    def deal(self, dequeue: Dequeue, member: str, turn: int) -> tuple[Table, Run] | None:
        if dealt := super().deal(dequeue, member, turn):
            table, run = dealt
            slot = _slot_of(table, run.seqs[0], run.records[0])
            if slot is not None and slot not in self._settled and (owner := self.owners.known(slot)) is not None:
                self._settled.add(slot)
                self._slots_settled[owner] += 1
                self._note_change(owner)
        return dealt

    def _pump(self) -> None:
        """Tell the routers instead of dealing. Nothing more is heard of new entries until one has polled."""
        self._listen_to(set())
        self.version = next(moments)
        self._on_change()


def _with_groups(selection: Selection, grouped: bool) -> Selection:
    """Narrow a selection to its types that have groups, or to the others."""
    readable = [part for part in selection.readable if (part.table.groups is not None) == grouped]
    return selection if readable == selection.readable else structs.replace(selection, readable=readable)


def _slot_of(table: Table, seq: int, record: Record) -> int | None:
    return None if table.groups is None else slot_of(table.groups.key(table, seq, record), seq)
