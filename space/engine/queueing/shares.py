"""Which member of a subscription owns each group, and each member's share of the entries.

Groups are hashed to slots, and a slot has one owner. One view of the query files every entry under its owner, so
neither a write nor a deal looks at the other members.
"""

from collections.abc import Iterator
from weakref import WeakSet

from sortedcontainers import SortedList

from space.engine.planning.selection import Part, Piece, Selection
from space.engine.queueing.dequeue import Dequeue
from space.engine.queueing.fair_queue import FairQueue
from space.engine.queueing.throttle_cursor import Subqueue
from space.engine.runtime.memory import Memory
from space.engine.storage.state_store import Record, View
from space.engine.storage.table import Table
from space.index.keyed import Key
from space.query import NULL, Column

SLOTS = 4093
"""The number of slots that groups are hashed to, which bounds the memory of their owners."""
SLOT_BYTES = 150
FILED_ENTRY_BYTES = 600
REFILING_MICROS = 8.0


def slot_of(group: Key, seq: int) -> int:
    """The slot of an entry's group. An entry whose group field is null is a group by itself."""
    return hash((NULL, seq) if group is NULL else group) % SLOTS


class SlotOwners:
    """The member that owns each slot of a subscription. A slot that is first seen goes to whoever has fewest."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._of_slot: dict[int, str] = {}
        self.slots: dict[str, dict[int, None]] = {}
        """Each member's slots, in the order in which it got them."""
        self._counts: dict[str, int] = {}
        """How many slots each member has, with those that an extension has reported."""
        self._by_count: SortedList[tuple[int, str]] = SortedList()
        self.containers: WeakSet[MemberQueues] = WeakSet()
        """The containers that must follow a slot when it moves."""
        self.changed: set[str] = set()
        """The members that have gained or lost a slot, until the broker clears this."""

    def of(self, slot: int) -> str:
        if slot not in self._of_slot:
            self.give(slot, self._by_count[0][1])
        return self._of_slot[slot]

    def known(self, slot: int) -> str | None:
        return self._of_slot.get(slot)

    def join(self, member: str) -> None:
        self.slots[member], self._counts[member] = {}, 0
        self._by_count.add((0, member))

    def leave(self, member: str) -> None:
        """Remove a member. Its slots get new owners as they are seen."""
        self._by_count.remove((self._counts.pop(member), member))
        self.changed.discard(member)
        slots = self.slots.pop(member)
        self._memory.used -= SLOT_BYTES * len(slots)
        for slot in slots:
            del self._of_slot[slot]
        for container in list(self.containers):
            for slot in slots if self.slots else ():
                container.refile(slot)
            if not self.slots:
                container.drop()

    def give(self, slot: int, member: str) -> None:
        if (old := self._of_slot.get(slot)) is None:
            self._memory.used += SLOT_BYTES
        else:
            del self.slots[old][slot]
            self._recount(old, self._counts[old] - 1)
            self.changed.add(old)
        self._of_slot[slot], self.slots[member][slot] = member, None
        self._recount(member, self._counts[member] + 1)
        self.changed.add(member)
        for container in list(self.containers) if old is not None else ():
            container.refile(slot)

    def even_out(self) -> None:
        """Move as few slots as it takes to give all members equal numbers, to within one."""
        while self._by_count and self._by_count[-1][0] > self._by_count[0][0] + 1:
            self.give(next(reversed(self.slots[self._by_count[-1][1]])), self._by_count[0][1])

    def note_elsewhere(self, member: str, count: int) -> None:
        """Let an extension say how many slots a member owns outside this engine, so that new ones go to others."""
        if member in self.slots:
            self._recount(member, len(self.slots[member]) + count)

    def _recount(self, member: str, count: int) -> None:
        self._by_count.remove((self._counts[member], member))
        self._counts[member] = count
        self._by_count.add((count, member))


class MemberQueues:
    """The container of a view whose keys are (group, a `FairQueue`'s key), with a fair queue for each owning member."""

    def __init__(self, owners: SlotOwners, table: Table, key: object, fair: bool) -> None:
        self._owners = owners
        self._table = table
        self._key = key
        self._clock = lambda: table.core.turns if fair else 0
        self.fair_queues: dict[str, FairQueue] = {}
        self._filed: dict[int, tuple[str, dict[int, tuple[Subqueue, Key]]]] = {}
        """The member under which each slot's entries are filed, and their keys by seq."""
        self.bytes = 0
        owners.containers.add(self)

    def add(self, keys: list[tuple[Key, tuple[Subqueue, Key]]], ascending: list[int]) -> None:
        for (group, key), seq in zip(keys, ascending):
            self._file(slot_of(group, seq), seq, key)

    def discard(self, keys: list[tuple[Key, tuple[Subqueue, Key]]], seqs: list[int]) -> None:
        for (group, _), seq in zip(keys, seqs):
            if (slot := slot_of(group, seq)) in self._filed and seq in self._filed[slot][1]:
                self._unfile(slot, seq)

    def refile(self, slot: int) -> None:
        """Move a slot's entries to its new owner. If they are too many for one step, the view is rebuilt in slices."""
        entries, budget = dict(self._filed[slot][1]) if slot in self._filed else {}, self._table.core.budget
        budget.spend(REFILING_MICROS * len(entries))
        if entries and budget.is_spent:
            self.drop()
            return
        for seq in entries:
            self._unfile(slot, seq)
        for seq, key in entries.items():
            self._file(slot, seq, key)

    def drop(self) -> None:
        self._owners.containers.discard(self)
        self._filed = {}
        store = self._table.offered
        if self._key in store.views and store.views[self._key].container is self:
            store.drop_view(self._key)

    def _file(self, slot: int, seq: int, key: tuple[Subqueue, Key]) -> None:
        member, entries = self._filed.get(slot) or self._filed.setdefault(slot, (self._owners.of(slot), {}))
        entries[seq] = key
        fair_queue = self.fair_queues.get(member) or self.fair_queues.setdefault(member, FairQueue(self._clock))
        fair_queue.add([key], [seq])
        self.bytes += FILED_ENTRY_BYTES

    def _unfile(self, slot: int, seq: int) -> None:
        member, entries = self._filed[slot]
        fair_queue = self.fair_queues[member]
        fair_queue.discard([entries.pop(seq)], [seq])
        self.bytes -= FILED_ENTRY_BYTES
        if fair_queue.is_empty:
            del self.fair_queues[member]
        if not entries:
            del self._filed[slot]


class MemberDequeue(Dequeue):
    """The choice of one entry for a sticky member: from a group that it owns, or of a type that has no groups."""

    def __init__(self, selection: Selection, owners: SlotOwners, member: str) -> None:
        super().__init__(selection, 1, True, None, False)
        self._owners = owners
        self._member = member

    def __iter__(self) -> Iterator[Piece]:
        return self._deal()

    def fair_queues(self) -> dict[Table, FairQueue]:
        fair_queues = {}
        for table, container in self.containers().items():
            if queue := container.fair_queues.get(self._member) if isinstance(container, MemberQueues) else container:
                fair_queues[table] = queue
        return fair_queues

    def owners_with_entries(self, among: set[str]) -> set[str]:
        found: set[str] = set()
        for container in self.containers().values():
            if isinstance(container, MemberQueues):
                fewer, more = sorted((among, container.fair_queues), key=len)
                found.update(filter(more.__contains__, fewer))
        return found

    def _view(self, part: Part) -> View:
        table, key = part.table, (self._owners, part.key)
        if table.schema.group is None:
            return super()._view(part)
        if key in table.offered.views:
            return table.offered.views[key]
        groups, subqueues = Column(table.schema, table.schema.group).keys, self._subqueues_of(part)

        def keys(records: list[Record]) -> list[Key]:
            return list(zip(groups(records), subqueues(records)))

        view = View(MemberQueues(self._owners, table, key, self.selection.query.fair_by is not None), keys, part.test)
        part.plan(table.offered).start(key, view)
        return view
