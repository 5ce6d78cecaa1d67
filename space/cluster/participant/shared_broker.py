"""One partition's part of a subscription that covers several. `handlers/dealing.py` has the calls that drive it."""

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
from space.wire.coordination import Bookmark, Standing
from space.wire.errors import Misrouted

Show = Callable[[Dequeue], bytes | None]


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
    """It deals, and moves slots, only as a router says. It tells the router just the members that have changed."""

    def __init__(self, space: Space, name: bytes) -> None:
        super().__init__(space.lifecycle, space.queries)
        self._space = space
        self._name = name
        self.token = self.version = 0
        self._settled: set[int] = set()
        """The slots that have been dealt from since the members changed, and so must stay."""
        self._slots_settled: Counter[str] = Counter()
        self._record = 0
        self._changed_at: OrderedDict[str, int] = OrderedDict()
        """The record of changes, the latest last. It has members that have left too, until it is begun afresh."""

    # Standings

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
            self._record, self._changed_at = 0, OrderedDict.fromkeys(self.members, 0)
        self._settled.clear()
        self._slots_settled.clear()
        self.notify(member)

    def standings_after(self, known: Bookmark) -> tuple[Bookmark, dict[str, Standing | None]]:
        self._file_the_doubtful()
        while self.owners.changed:
            self._note_change(self.owners.changed.pop())
        self._record, changed_at = self._record or self._core.new_seq(), self._changed_at
        recent = takewhile(lambda member: changed_at[member] > known[1], reversed(changed_at))
        names = recent if known[0] == self._record else self.members
        return (self._record, next(moments)), {member: self._standing(member) for member in names}

    def _standing(self, member: str) -> Standing | None:
        if member not in self.members:
            return None
        holder, slots = self.members[member][0], len(self.owners.slots[member])
        held, movable = len(self._dealt.get(holder.number, ())), slots - self._slots_settled[member]
        connected, audience = holder.session.connected, self.audience_of[member].number
        return Standing(
            holder.number, holder.terms.depth, held, connected, self.turns[member], slots, movable, audience
        )

    # Offers

    def offers(self, show: Show, only: list[str] | None) -> tuple[dict[int, bytes], dict[str, bytes]]:
        """As in `RollCall`. The router is told once there may be something for a member that has no offer."""
        lines: set[WaitQueue] = set()
        common, own = {}, dict[str, bytes]()
        for audience in self._file_the_doubtful():
            if offer := self._attempt(audience, partial(self._offer_to, audience, show, only, own, lines), lines):
                common[audience.number] = offer
        self._listen_to(lines)
        return common, own

    def _offer_to(
        self, audience: Audience, show: Show, only: list[str] | None, own: dict[str, bytes], lines: set[WaitQueue]
    ) -> bytes | None:
        """Adds its members' own offers, and gives the common one."""

        def offer(member: str, dequeue: Dequeue) -> bytes | None:
            if (heads := show(dequeue)) is None:
                self._listen_for(member, dequeue, lines)
            return heads

        if (first := self._first_of(audience)) is None:
            return None
        selection = self.selection(first)
        if not self.keeps_groups(first, selection):
            return offer(first, Dequeue(selection, 1, True, None, False))
        grouped, loose = _with_groups(selection, True), _with_groups(selection, False)
        asked = audience.hungry if only is None else audience.hungry.intersection(only)
        owning = MemberDequeue(grouped, self.owners, first).owners_with_entries(asked)
        for member in filter(self._is_as_filed, owning):
            if heads := offer(member, MemberDequeue(grouped, self.owners, member)):
                own[member] = heads
        if len(owning) < len(audience.hungry):
            self._listen_for(first, Dequeue(selection, 1, True, None, False), lines)
        return offer(first, Dequeue(loose, 1, True, None, False)) if loose.readable else None

    # Orders

    def share(self, member: str) -> Selection:
        """All that it may be dealt."""

        def owns(table: Table, seq: int, record: Record) -> bool:
            return (slot := _slot_of(table, seq, record)) is None or self.owners.of(slot) == member

        whole = self.selection(member)
        return whole.narrowed(member, owns) if self.keeps_groups(member, whole) else whole

    def move(self, moves: list[tuple[str, str]]) -> None:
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
        """Nothing more is heard of new entries until the router has looked."""
        self._listen_to(set())
        self.version = next(moments)
        if queue := self._space.subscriptions.stewards.get(self._name):
            self._core.wake(queue)


def _with_groups(selection: Selection, grouped: bool) -> Selection:
    """Just its types that have groups, or just the others."""
    readable = [part for part in selection.readable if (part.table.groups is not None) == grouped]
    return selection if readable == selection.readable else structs.replace(selection, readable=readable)


def _slot_of(table: Table, seq: int, record: Record) -> int | None:
    return None if table.groups is None else slot_of(table.groups.key(table, seq, record), seq)
