"""The room that a capacity has, the room that a write may need, and the queue of the writes that wait for some."""

import heapq
from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress

from space.cluster.participant.quotas import batches_in
from space.cluster.placement import Placement
from space.cluster.router.session import Client
from space.cluster.router.upstream import Pending
from space.wire.commands import Batch, Command, Finish, Write
from space.wire.coordination import Headcount
from space.wire.errors import SpaceError
from space.wire.peers import Conclude, Settle

Writes = dict[int, list[Batch]]
"""Writes that are all or nothing, by the partition that they belong in."""
Room = dict[str, int]
"""By the name of a capacity."""


class Capacity:
    """One capacity, as a census has found it. The partitions differ on the rule only while it is being changed."""

    def __init__(self, headcounts: dict[int, Headcount], partitions: int) -> None:
        counts = headcounts.values()
        self.headcounts = headcounts
        self.agreed = len(counts) == partitions and len({(one.capacity, one.evicts) for one in counts}) == 1
        self.evicts = all(one.evicts for one in counts)
        self.spare = min(one.capacity for one in counts) - sum(one.entries for one in counts)
        self.free = self.spare + sum(one.ready for one in counts if self.evicts)
        overfull = self.evicts and any(one.overfull for one in counts)
        self.excess = min(-self.spare, self.free - self.spare) if overfull else 0

    def taken_in(self, partition: int) -> int:
        """The room that no write can have there."""
        headcount = self.headcounts.get(partition)
        return 0 if headcount is None else headcount.entries - headcount.ready * headcount.evicts


class PendingWrite:
    def __init__(self, client: Client, home: int, command: Command) -> None:
        self.client = client
        self.home = home
        self.command = command
        self.answer: Pending = client.loop.create_future()
        self.forwards = not isinstance(command, Write | Finish)
        if isinstance(command, Conclude):
            self.forwards = bool(command.elsewhere) or command.number in client.resent
        self.expired = True
        """It will not wait for room."""
        self.writes: list[Writes] = []
        """One for each of its endings, or else for the whole call."""
        self.lineages: dict[int | str, tuple[str, ...]] = {}
        """For each target of its writes, the types whose capacities count it."""
        self.arrival = 0
        self.demand: Hashable = ()
        """Equal for those that need the same room if all their entries are new."""
        self.refused_with: tuple[tuple[str, int], ...] | None = None
        """It is not worth trying again until there is more room than this."""

    def place(self, placement: Placement, staged: list[Batch]) -> None:
        """Raises if a type has been dropped. Whatever else is wrong with its writes is for its home to say."""
        command = self.command
        if isinstance(command, Conclude):
            self.writes = [{self.home: staged} | {one: part.batches for one, part in command.elsewhere.items()}]
        elif isinstance(command, Finish | Settle):
            self.writes = [self._split(placement, ending.writes or []) for ending in command.endings]
        else:
            self.writes = [self._split(placement, batches_in(command))]
        for target in {batch.target for batch in _flat(self.writes)}:
            schema = placement.catalog.table(target).schema
            self.lineages[target] = (schema.name, *schema.bases)
        rows = Counter[Hashable]()
        for batch in _flat(self.writes):
            rows[self.lineages[batch.target], bool(batch.delay)] += len(batch.rows)
        self.demand = frozenset(rows.items())

    def _split(self, placement: Placement, batches: list[Batch]) -> Writes:
        with suppress(SpaceError):
            return {partition: share.batches for partition, share in placement.split(batches).items()}
        return {self.home: batches}

    def most_room(self, capacities: dict[str, Capacity], writes: Writes | None = None) -> Room:
        """What all its writes, or these, take if every entry is new."""
        room = Counter[str]()
        for batch in _flat(self.writes if writes is None else [writes]):
            for name in capacities.keys() & self.lineages[batch.target]:
                room[name] += len(batch.rows) if batch.delay or not capacities[name].evicts else 0
        return dict(room)

    def forwarded(self) -> list[Writes]:
        return [{partition: some[partition] for partition in some.keys() - {self.home}} for some in self.writes]


Lines = dict[Hashable, OrderedDict[PendingWrite, None]]


class WaitingWrites:
    """In lines of alike ones, so that finding those that fit does not look at each."""

    def __init__(self) -> None:
        self.arrivals = 0
        self.expired: dict[PendingWrite, None] = {}
        self._by_demand: Lines = {}
        self._by_refusal: Lines = {}

    def __bool__(self) -> bool:
        return bool(self._by_demand)

    def __iter__(self) -> Iterator[PendingWrite]:
        return iter([pending for line in self._by_demand.values() for pending in line])

    def add(self, pending: PendingWrite) -> None:
        pending.arrival = self.arrivals = self.arrivals + 1
        self._by_demand.setdefault(pending.demand, OrderedDict())[pending] = None
        self._by_refusal.setdefault(None, OrderedDict())[pending] = None

    def discard(self, pending: PendingWrite) -> None:
        self.expired.pop(pending, None)
        _leave(self._by_demand, pending.demand, pending)
        _leave(self._by_refusal, pending.refused_with, pending)

    def refused(self, pending: PendingWrite, room: Room | None) -> None:
        """It did not fit into this room. With None, it is worth trying in any."""
        if _leave(self._by_refusal, pending.refused_with, pending):
            pending.refused_with = None if room is None else tuple(room.items())
            self._by_refusal.setdefault(pending.refused_with, OrderedDict())[pending] = None

    def one_of_each(self, last: int) -> list[PendingWrite]:
        """The first of each demand. Here and below, only those up to the arrival `last` count."""
        return [first for line in self._by_demand.values() if (first := next(iter(line))).arrival <= last]

    def sure_to_fit(self, capacities: dict[str, Capacity], last: int) -> list[PendingWrite]:
        """All at once, the earliest first."""
        free, sure = {name: capacity.free for name, capacity in capacities.items()}, []
        heap = [((first := next(rest)).arrival, first, rest) for rest in map(iter, self._by_demand.values())]
        heapq.heapify(heap)
        while heap and heap[0][0] <= last:
            _, pending, rest = heapq.heappop(heap)
            room = pending.most_room(capacities)
            if all(count <= free[name] for name, count in room.items()):
                free.update({name: free[name] - count for name, count in room.items()})
                sure.append(pending)
                if behind := next(rest, None):
                    heapq.heappush(heap, (behind.arrival, behind, rest))
        return sure

    def worth_trying(self, capacities: dict[str, Capacity], last: int) -> PendingWrite | None:
        """One that has not been refused with as much room as there is now."""
        hopeful = [
            first
            for line in self._by_refusal.values()
            if (first := next(iter(line))).arrival <= last
            if first.refused_with is None
            or any(name in capacities and capacities[name].free > room for name, room in first.refused_with)
        ]
        return min(hopeful, key=lambda pending: pending.arrival, default=None)


def _leave(lines: Lines, key: Hashable, pending: PendingWrite) -> bool:
    if pending not in lines.get(key, ()):
        return False
    del lines[key][pending]
    if not lines[key]:
        del lines[key]
    return True


def _flat(writes: list[Writes]) -> list[Batch]:
    return [batch for some in writes for batches in some.values() for batch in batches]
